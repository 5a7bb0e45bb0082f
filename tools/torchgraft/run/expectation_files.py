"""Reads the lists of known failures that teams keep, and adds to our own."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import tomli_w

from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, RAISED, Result
from torchgraft.run.lists.disabled import read_disabled
from torchgraft.run.lists.intel import read_skip_dict
from torchgraft.run.lists.model import Expected, Lists
from torchgraft.run.lists.own import EXPECTATIONS_FORMAT, read_own
from torchgraft.workspace.appending import with_entries
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.layout import Release
from torchgraft.workspace.text import read_text

_JSON, _YAML = (".json", ".jsonl", ".ndjson"), (".yml", ".yaml")


def read_lists(
    paths: Sequence[Path], profile: Profile | None = None, backends: Collection[str] = ()
) -> Lists:
    """Reads the lists. Given the profile and all backends' names, it warns of unknown ones too."""
    lists = Lists(backends=tuple(backends))
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in _YAML:
            from torchgraft.run.lists.ascend_yaml import read_yaml  # slow, and few teams need it

            read_yaml(path, lists)
        elif suffix in _JSON:
            read_disabled(path, lists, profile, backends)
        elif suffix == ".py":
            read_skip_dict(path, lists)
        elif suffix == ".toml":
            read_own(path, lists, profile, backends)
        else:
            raise TorchgraftError(
                f"{path}: expectations are .toml, .json, .jsonl, .yml or .py files."
            )
    return lists


def unread_lists(release: Release, read: Collection[Path]) -> Iterator[str]:
    """Yields files in `expectations/` that look meant for this release, and are not among those `read`."""
    own, known = release.expectations, {path.resolve() for path in read}
    for path in sorted(own.parent.iterdir()) if own.parent.is_dir() else ():
        if path.resolve() in known or path.name.startswith(".") or not path.is_file():
            continue
        stem = re.sub(r"(?:\.[a-z]+)+$", "", path.name, flags=re.IGNORECASE)
        if release.may_be_meant_by(stem):
            yield (
                f"{path} is not read. Name it {own.name}, or list it under [run] expectations in "
                "torchgraft.toml."
            )


def add_expectations(path: Path, tests: Sequence[Result], backend: str) -> int:
    """Appends the failures, so that comments stay. A test that ends its process is skipped."""
    groups: dict[tuple[Expected, str], list[str]] = {}
    for test in tests:
        if test.outcome in FAILURES:
            outcome = Expected.FAIL if test.outcome in RAISED else Expected.SKIP
            if outcome == Expected.FAIL and test.test_id.is_whole_file:
                outcome = Expected.FILE_ERROR
            reason = first_line(test.message).encode(errors="replace").decode() or test.outcome
            groups.setdefault((outcome, reason), []).append(test.id)
    if not groups:
        return 0
    text = read_text(path) if path.exists() else f"version = {EXPECTATIONS_FORMAT.version}\n"
    entries = (
        {"outcome": outcome, "reason": reason, "backend": backend, "tests": sorted(ids)}
        for (outcome, reason), ids in groups.items()
    )
    write_file(path, with_entries(text, "expect", map(tomli_w.dumps, entries), path))
    return sum(map(len, groups.values()))
