"""Writes a suite to disk, with a checksum that tells whether somebody changed it."""

import hashlib
import re
from pathlib import Path

from torchgraft.apis.specs import Spec
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.text import read_text

_STAMP = "# Generated. A change by hand is kept. Checksum: "
_STAMP_LINE = re.compile(rf"^{re.escape(_STAMP)}([0-9a-f]+)\n", re.MULTILINE)
_SUBJECT = re.compile(r'^(?:"""Validates|Add validation cases for) (\w+(?:\.\w+)+)', re.MULTILINE)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""


def own_path(spec: Spec, plain: Path) -> Path:
    """Returns a path that no other API's suite has, even if only case or underscores differ."""
    marked = plain.with_stem(f"{plain.stem}_{_checksum(spec.api)[:6]}")
    holder = _SUBJECT.search(text := _text(plain))
    is_anothers = (
        holder[1] != spec.api if holder else text and spec.api.rpartition(".")[2] not in text
    )
    return marked if marked.exists() or is_anothers else plain


def suite_path(spec: Spec, out: Path) -> Path:
    return own_path(spec, out / f"test_{spec.stem}.py")


def is_edited(path: Path) -> bool:
    stated = _STAMP_LINE.search(text := _text(path))
    return path.exists() and not (stated and stated[1] == _checksum(text.replace(stated[0], "", 1)))


def read_header(path: Path) -> str:
    """Reads a licence header, and makes every line of it a comment."""
    lines = read_text(path).strip().splitlines()
    comments = (line if line.startswith("#") else f"# {line}" for line in lines)
    return "".join(line.rstrip() + "\n" for line in comments)


def write_suite(path: Path, source: str, header: str) -> None:
    write_file(path, f"{header}{_STAMP}{_checksum(header + source)}\n{source}")
