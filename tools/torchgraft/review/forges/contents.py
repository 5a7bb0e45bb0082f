"""A file's two versions from its diff, which saves requests. Git's own hash shows if they are right."""

from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.diffs.writer import blob_hash
from torchgraft.patching.hunks import apply_hunks

_REVERSED = bytes.maketrans(b"+-", b"-+")


def _applied(content: bytes, hunks: bytes) -> bytes | None:
    try:
        patch = parse_patch(b"--- a/file\n+++ b/file\n" + hunks.removesuffix(b"\n") + b"\n")
        return apply_hunks(content, patch.files[0].hunks).content if patch.files else None
    except PatchError:
        return None


def added_file(diff: str, sha: str) -> bytes | None:
    content = _applied(b"", diff.encode(errors="replace")) if diff else None
    return content if content is not None and blob_hash(content) == sha else None


def earlier_version(content: bytes, diff: str) -> bytes | None:
    """None if the diff is missing, or does not fit."""

    def undone(line: bytes) -> bytes:
        if not line.startswith(b"@@ "):
            return line[:1].translate(_REVERSED) + line[1:]
        old, new = line.split(b" ")[1:3]
        return b"@@ -%s +%s @@" % (new[1:], old[1:])

    lines = diff.encode(errors="replace").split(b"\n")
    return _applied(content, b"\n".join(map(undone, lines))) if diff.startswith("@@ ") else None
