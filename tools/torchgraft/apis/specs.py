"""Reads and writes `adapters/apis/*.toml`, which say what the suite for one API is made from."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import tomli_w

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.records import FileFormat, Key, Parsed, Word, read_toml
from torchgraft.workspace.text import read_text

SPEC_FORMAT = FileFormat("spec")
# These compare calls on the device with a reference, and share their values.
COMPARING_FAMILIES = ("function", "module", "transform", "compile-parity", "vendor-op")
BEHAVIOUR = "behaviour"
# Task lists and torch's manual leave `torch.` out before these.
_PARTS_OF_TORCH = {
    "Tensor",
    "Generator",
    "F",
    "nn",
    "autograd",
    "optim",
    "fx",
    "jit",
    "linalg",
    "_C",
}


def checked_name(name: str, where: str = "") -> str:
    """Returns an API's name if it is a dotted name and nothing else, as it goes into generated code."""
    parts = name.split(".")
    if len(parts) < 2 or not all(p.isidentifier() and not keyword.iskeyword(p) for p in parts):
        raise TorchgraftError(f"{where}{name!r} is no API name. Write one like torch.nn.Linear.")
    if parts[0] in _PARTS_OF_TORCH:
        full = f"torch.{re.sub(r'^F[.]', 'nn.functional.', name)}"
        raise TorchgraftError(f"{where}{name} lacks its package. Did you mean {full}?")
    return name


_ApiName = Annotated[str, Parsed(Word, checked_name)]


@dataclass(frozen=True)
class Spec:
    api: _ApiName
    # The suite tests these too, and cannot run without them.
    companions: Annotated[tuple[_ApiName, ...], Key("with")] = ()
    family: Word = ""  # "" leaves the choice to inspection
    values: dict[str, Any] = field(default_factory=dict)
    file: Path = field(default=Path(), compare=False)  # if there is no spec, where one would be

    @property
    def names(self) -> tuple[str, ...]:
        return (self.api, *self.companions)

    @property
    def compares(self) -> bool:
        """Whether its `[values]` are those of a comparing suite. A user's family says `infer = true`."""
        return (
            self.family in ("", BEHAVIOUR, *COMPARING_FAMILIES) or self.values.get("infer") is True
        )

    @property
    def words(self) -> list[str]:
        plain = self.api.removeprefix("torch.").replace(".", "_")
        words = [word for word in plain.split("_") if word]
        last = self.api.rpartition(".")[2]
        # `add_`, `_add` and `__add__` are other APIs than `add`.
        marks = {(True, True): "operator", (True, False): "private", (False, True): "inplace"}
        mark = marks.get((last.startswith("_"), last.endswith("_")))
        return [*words, mark] if mark and self.compares else words

    @property
    def shares_file(self) -> bool:
        return self.family == BEHAVIOUR and bool(self.companions)

    @property
    def stem(self) -> str:
        return "_".join([*self.words, "apis"] if self.shares_file else self.words).lower()

    @property
    def class_name(self) -> str:
        return "Test" + "".join(word[0].upper() + word[1:] for word in self.words)


def read_names(path: Path) -> list[str]:
    """Reads a file with the name of one API on each line. `#` starts a comment."""
    lines = enumerate((line.partition("#")[0].strip() for line in read_text(path).split("\n")), 1)
    return [checked_name(name, f"{path}: line {number}: ") for number, name in lines if name]


def read_specs(folder: Path) -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for path in toml_files(folder):
        spec = replace(read_toml(path, Spec, SPEC_FORMAT), file=path)
        if (first := specs.setdefault(spec.api, spec)) is not spec:
            raise TorchgraftError(f"{spec.file}: {first.file} is a spec for {spec.api} too.")
    return specs


def plain_spec(api: str, compile_with: Sequence[str]) -> str:
    """Returns the text of a spec that leaves the family and the inputs to inspection."""
    values = {"values": {"compile": list(compile_with)}} if compile_with else {}
    return tomli_w.dumps({"version": SPEC_FORMAT.version, "api": api, **values})


def _found_case(setup: Sequence[str], call: str) -> list[str]:
    text = tomli_w.dumps({"setup": "\n".join(setup), "call": call}, multiline_strings=True)
    return ["", *(f"# {line}".rstrip() for line in ["[[values.cases]]", *text.splitlines()])]


def blank_spec(
    api: str, reason: str, is_vendors: bool, calls: Sequence[tuple[Sequence[str], str]] = ()
) -> str:
    """Returns a spec for the user to fill in. `calls` are those that were found, each with its set-up."""
    lines = [
        f"# No suite can be made yet: {' '.join(reason.split())}.",
        f"version = {SPEC_FORMAT.version}",
        f'api = "{api}"',
        *(['family = "vendor-op"'] if is_vendors else []),
        "",
        "[values]",
        '# The arguments of each call. make(3, 4) is a random tensor, as in "make(3, 4), dim=1".',
        "# For a module, the module comes first.",
        "calls = []",
        '# What gives the right result on the CPU, as in "lambda x, dim: x.sum(dim)".',
        'reference = ""' if is_vendors else '# reference = ""',
        'dtypes = ["float32"]',
    ]
    if not is_vendors:
        lines += [
            "",
            '# Or state cases. Add what a call returns = "3", or raises = "ValueError", or the state',
            '# to expect = { "x.grad" = "None" }. With none of them, the CPU\'s result is expected.',
        ]
        for setup, call in calls or [(["x = torch.ones(2, device=device_type)"], f"{api}(x)")]:
            lines += _found_case(setup, call)
    return "\n".join(lines) + "\n"
