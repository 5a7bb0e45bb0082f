"""Reads the file names in a patch's header."""

import codecs
import re

from torchgraft.patching.diffs.model import PatchError

_ROOTS = ("test", "tests", "torch")
_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_TIME_STAMP = rb" +\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*"
_EPOCH = re.compile(rb"\s(1970-01-01 00:00:00(\.0+)? \+0000|1970-01-01 08:00:00(\.0+)? \+0800)")


def _unquoted(raw: bytes) -> str:
    if quoted := re.match(_QUOTED, raw):
        try:
            raw = codecs.decode(quoted[0][1:-1], "unicode_escape").encode("latin-1")
        except UnicodeError as error:
            raise PatchError(f"cannot read the file name {quoted[0]!r}") from error
    else:
        raw = re.sub(_TIME_STAMP, b"", raw.partition(b"\t")[0]).strip().replace(b"\\", b"/")
    return raw.decode(errors="surrogateescape")


def tree_path(raw: bytes, *, prefixed: bool = True) -> str | None:
    """Returns the path under the upstream folder, or None for a file that is not there."""
    name = _unquoted(raw)
    if name == "/dev/null" or _EPOCH.search(raw):
        return None
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if re.match(r"([ab]/)?(/|[A-Za-z]:/)", name) or ".." in parts or "\0" in name:
        raise PatchError(f"the path {name!r} leaves the tree")
    if prefixed and len(parts) > 1 and parts[0] not in _ROOTS:
        parts = parts[1:]
    # Made above the checkout, as in a/pytorch/test/test_nn.py.
    if len(parts) > 2 and parts[0].lower().startswith("pytorch") and parts[1] in _ROOTS:
        parts = parts[1:]
    if not parts or ".git" in (part.lower() for part in parts) or parts[0] == ".torchgraft":
        raise PatchError(f"the path {name!r} names no file of the tree")
    return "/".join(parts)


def git_line_paths(rest: bytes) -> tuple[str | None, str | None]:
    """Returns the two names after `diff --git`. They may hold spaces, but then they are mostly alike."""
    if quoted := re.fullmatch(rb"(%b|\S+) (%b|\S+)" % (_QUOTED, _QUOTED), rest):
        return tree_path(quoted[1]), tree_path(quoted[2])
    middle = len(rest) // 2
    split = middle if rest[middle : middle + 1] == b" " else rest.find(b" b/")
    if split < 0:
        return None, None
    return tree_path(rest[:split]), tree_path(rest[split + 1 :])


def at_usual_level(patch: bytes, level: int) -> bytes:
    """Rewrites the file names of a patch for `patch -pLEVEL` as those of one for `patch -p1`."""
    if level == 1:
        return patch

    def renamed(name: bytes, side: bytes) -> bytes:
        folders = rb'^(?!/dev/null)("?)(?:[^/\t]*/+){%d}(?:\./)?' % level
        return re.sub(folders, rb"\1%b/" % side, name)

    def header(found: re.Match[bytes]) -> bytes:
        return found[1] + renamed(found[2], b"a") + found[3] + renamed(found[4], b"b")

    patch = re.sub(rb"(?m)^(--- )(.*)(\n\+\+\+ )(.*)(?=\n@@ )", header, patch)
    return re.sub(rb"(?m)^(diff --git )(\S+)( )(\S+)(?=\r?$)", header, patch)
