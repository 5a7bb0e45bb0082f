"""`api generate`: suites for single APIs, as plain tests in upstream's manner."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.apis.render import render
from torchgraft.apis.specs import Spec, checked_name, read_specs
from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.simulator.launch import backend_variables
from torchgraft.upstream.target import Target, ask
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.init import shipped_specs

_CHECKSUM = re.compile(r"# Generated\. A change by hand is kept\. Checksum: ([0-9a-f]+)\n")
_FIND_ABSENT = """
import importlib, json, sys

def exists(name):
    parts = name.split(".")
    for length in range(len(parts), 0, -1):
        try:
            found = importlib.import_module(".".join(parts[:length]))
        except ModuleNotFoundError:
            continue
        for part in parts[length:]:
            found = getattr(found, part, None)
        return found is not None
    return False

print(json.dumps({"absent": [name for name in sys.argv[1:] if not exists(name)]}))
"""


@dataclass(frozen=True)
class Suite:
    api: str
    status: str  # generated, absent, or kept
    path: Path | None = None
    tests: int = 0
    reason: str = ""


def _checksum(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def _is_edited(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else None
    stated = _CHECKSUM.match(text) if text else None
    return text is not None and not (stated and stated[1] == _checksum(text[stated.end() :]))


def chosen_specs(names: Sequence[str], folder: Path | None) -> list[Spec]:
    """With no names, all in `folder`. A name is looked up there, then among the shipped specs."""
    own = read_specs(folder) if folder else {}
    if not names:
        return list((own if folder else read_specs(shipped_specs())).values())
    specs = [*read_specs(shipped_specs()).values(), *own.values()]
    known = {name: spec for spec in specs for name in spec.names}
    for name in map(checked_name, names):
        if name not in known:
            raise TorchgraftError(
                f"There is no spec for {name}.{did_you_mean(name, known)} "
                "Write one in adapters/apis/, as docs/api-suites.md describes."
            )
    return list({known[name].api: known[name] for name in names}.values())


def _suite(spec: Spec, out: Path, missing: list[str], torch_version: str) -> Suite:
    path = out / f"test_{'_'.join(spec.words).lower()}.py"
    edited = _is_edited(path)
    if missing:
        if not edited:
            path.unlink(missing_ok=True)
        return Suite(spec.api, "absent", reason=f"torch {torch_version} has no {missing[0]}")
    if edited:
        return Suite(
            spec.api, "kept", path, reason="it was changed by hand; delete it to start anew"
        )
    source = render(spec)
    write_file(
        path, f"# Generated. A change by hand is kept. Checksum: {_checksum(source)}\n{source}"
    )
    return Suite(spec.api, "generated", path, len(re.findall(r"(?m)^ *def test", source)))


def generate_suites(
    specs: Sequence[Spec], target: Target, profile: Profile, out: Path
) -> list[Suite]:
    """An API that the target's torch lacks gets no file, and is reported as absent."""
    if not specs:
        return []
    names = [name for spec in specs for name in spec.names]
    # Only a vendor's own API needs the backend, and with it a compiler for the simulator.
    is_vendors = any(not name.startswith("torch.") or profile.module in name for name in names)
    variables = backend_variables(target, profile) if is_vendors else {}
    absent = ask(target.python, _FIND_ABSENT, *names, env=variables)["absent"]
    return [
        _suite(spec, out, [name for name in spec.names if name in absent], target.torch_version)
        for spec in specs
    ]
