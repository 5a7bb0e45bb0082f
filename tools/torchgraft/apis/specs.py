"""`adapters/apis/*.toml`: what a suite for one API is made from."""

import keyword
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.tables import read_toml, toml_files

SPEC_VERSION = 1


@dataclass(frozen=True)
class Spec:
    api: str
    companions: tuple[str, ...]  # the suite tests these too, and cannot run without them
    family: str
    values: dict[str, Any]
    file: Path

    @property
    def names(self) -> tuple[str, ...]:
        return (self.api, *self.companions)

    @property
    def words(self) -> list[str]:
        return [
            word for word in self.api.removeprefix("torch.").replace(".", "_").split("_") if word
        ]


def checked_name(name: str, where: str = "") -> str:
    """It goes into generated code, so it must be a dotted name and nothing else."""
    parts = name.split(".")
    if len(parts) < 2 or not all(p.isidentifier() and not keyword.iskeyword(p) for p in parts):
        raise TorchgraftError(f"{where}{name!r} is no API name. Write one like torch.nn.Linear.")
    return name


def _spec(path: Path) -> Spec:
    top = read_toml(path).check_version("spec", SPEC_VERSION)
    top.allow("version", "api", "with", "family", "values")
    return Spec(
        api=checked_name(top.require("api", str), f"{path}: "),
        companions=tuple(checked_name(name, f"{path}: ") for name in top.strings("with")),
        family=top.require("family", str),
        values=top.get("values", dict, {}),
        file=path,
    )


def read_specs(folder: Path) -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for spec in map(_spec, toml_files(folder)):
        if (first := specs.setdefault(spec.api, spec)) is not spec:
            raise TorchgraftError(f"{spec.file}: {first.file} is a spec for {spec.api} too.")
    return specs
