"""Keeps a file formatted that was so before the rules changed it."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from ruff import find_ruff_bin

_CONFIGS = (".ruff.toml", "ruff.toml", "pyproject.toml")
_USUAL_STYLE = ("--isolated",)  # lines of 88, as PyTorch has them
Changes = Mapping[str, tuple[bytes, bytes]]


def _configs(upstream: Path) -> Iterator[Path]:
    for file in filter(Path.is_file, (upstream.absolute() / name for name in _CONFIGS)):
        if file.name != "pyproject.toml" or b"[tool.ruff" in file.read_bytes():
            yield file


def formatter_stamp(upstream: Path) -> tuple[object, ...]:
    """Returns all that the formatting depends on, besides the file."""
    return version("ruff"), *map(Path.read_bytes, _configs(upstream))


def _formatted(contents: Mapping[str, bytes], style: Sequence[str]) -> dict[str, bytes]:
    """Returns what ruff makes of each content, in one call. If it cannot, the content stays."""
    if not contents:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        files = {path: Path(scratch, f"{number}.py") for number, path in enumerate(contents)}
        for path, file in files.items():
            file.write_bytes(contents[path])
        command = [find_ruff_bin(), "format", "--no-cache", "--no-force-exclude", *style]
        subprocess.run([*command, *files.values()], cwd=scratch, capture_output=True, check=False)
        return {path: file.read_bytes() for path, file in files.items()}


def formatted_as_before(upstream: Path, changes: Changes) -> Changes:
    """Formats the new content of each file whose old one `ruff format` leaves as it is.

    Only statements that have changed can then move. The project's own style is tried first.
    """
    done, due = dict(changes), dict(changes)
    own = [("--config", str(file)) for file in _configs(upstream)][:1]
    for style in (*own, _USUAL_STYLE):
        new = _formatted({path: after for path, (_, after) in due.items()}, style)
        moved = {path: before for path, (before, after) in due.items() if new[path] != after}
        old = _formatted(moved, style)
        done |= {path: (moved[path], new[path]) for path in moved if old[path] == moved[path]}
        due = {path: due[path] for path in moved if old[path] != moved[path]}
    return done
