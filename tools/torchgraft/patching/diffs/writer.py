"""Makes git diffs, many in one call."""

import hashlib
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.git import run_git
from torchgraft.patching.diffs.model import Change

_OPTIONS = "--no-index --no-prefix --no-ext-diff --no-renames --no-color --text"


def blob_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def short_hash(content: bytes) -> str:
    """Returns the hash by which an `index` line names this content."""
    return blob_hash(content)[:10]


def _hunks(changes: Sequence[Change], *options: str) -> dict[int, bytes]:
    pairs = {n: (c.before or b"", c.after or b"") for n, c in enumerate(changes)}
    pairs = {number: pair for number, pair in pairs.items() if pair[0] != pair[1]}
    if not pairs:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        for side, name in enumerate("ab"):
            Path(scratch, name).mkdir()
            for number, pair in pairs.items():
                Path(scratch, name, str(number)).write_bytes(pair[side])
        arguments = ("diff", *_OPTIONS.split(), *options, "a", "b")
        status, output, errors = run_git(Path(scratch), *arguments, user_config=False)
    if status != 1:
        raise TorchgraftError(f"git diff failed: {errors}")
    parts = re.split(rb"(?m)^diff --git a/(\d+) .*\nindex .*\n--- .*\n\+\+\+ .*\n", output)
    return dict(zip(map(int, parts[1::2]), parts[2::2], strict=True))


@dataclass(frozen=True)
class Edit:
    row: int  # from 0, of the first line that is removed, or else of the line below the added ones
    removed: list[bytes]
    added: list[bytes]


def _edits(hunks: bytes) -> list[Edit]:
    parts, edits = re.split(rb"(?m)^@@ -(\d+).*\n", hunks), []
    for number, text in zip(map(int, parts[1::2]), parts[2::2], strict=True):
        lines = text.split(b"\n")
        removed, added = ([x[1:] for x in lines if x.startswith(mark)] for mark in (b"-", b"+"))
        edits.append(Edit(number - bool(removed), removed, added))
    return edits


def edits_of(pairs: Sequence[tuple[bytes, bytes]]) -> list[list[Edit]]:
    """Returns, for each old and new content, the runs of lines in which they differ."""
    hunks = _hunks([Change("", "", old, new) for old, new in pairs], "--unified=0")
    return [_edits(hunks.get(number, b"")) for number in range(len(pairs))]


def _name(side: str, path: str) -> str:
    if re.search(r'["\\\x00-\x1f]', path):
        raise TorchgraftError(f"{path!r}: a patch cannot name a file with such characters.")
    return f"{side}/{path}"


def _header(change: Change, has_hunks: bool) -> bytes:
    old, new = _name("a", change.source), _name("b", change.path)
    lines = [f"diff --git {old} {new}"]
    mode, other = ("100755", "100644") if change.executable else ("100644", "100755")
    if change.before is None or change.after is None:
        lines.append(f"{'new' if change.before is None else 'deleted'} file mode {mode}")
    elif change.executable is not None:
        lines += [f"old mode {other}", f"new mode {mode}"]
    if change.source != change.path:
        verb = "rename" if change.renames else "copy"
        lines += [f"{verb} from {change.source}", f"{verb} to {change.path}"]
    if change.before != change.after:
        # With no mode on this line, the patch fits an executable file too.
        sides = (change.before, change.after)
        lines.append("index " + "..".join("0" * 10 if s is None else short_hash(s) for s in sides))
    for mark, name, content in (
        (("---", old, change.before), ("+++", new, change.after)) if has_hunks else ()
    ):
        end = "\t" if " " in name else ""  # tells `patch` where the name ends
        lines.append(f"{mark} {'/dev/null' if content is None else name + end}")
    return ("\n".join(lines) + "\n").encode(errors="surrogateescape") if len(lines) > 1 else b""


def change_diffs(changes: Sequence[Change]) -> list[bytes]:
    """Returns one diff for each change, in the form that git writes. Empty if it changes nothing."""
    hunks = _hunks(changes)
    return [c.verbatim or _header(c, n in hunks) + hunks.get(n, b"") for n, c in enumerate(changes)]


def make_diffs(contents: Mapping[str, tuple[bytes | None, bytes]]) -> dict[str, bytes]:
    """Returns the diff of each path whose old and new content differ."""
    changes = [Change(path, path, old, new) for path, (old, new) in contents.items()]
    return {path: diff for path, diff in zip(contents, change_diffs(changes), strict=True) if diff}
