"""Limits on the size and nesting of inputs, far above real use. Past them, readers refuse."""

import re
import stat
from pathlib import Path

MB = 1 << 20
LARGEST_TOML = 16 * MB
LARGEST_YAML = 8 * MB
LARGEST_JSON = 64 * MB
LARGEST_RESULTS = 1024 * MB
LARGEST_PATCH = 64 * MB
LARGEST_SOURCE = 8 * MB
LARGEST_CAPTURE = 8192 * MB
MOST_PATCH_LINES = 1_000_000
MOST_YAML_ALIASES = 20
DEEPEST = 64

# Text and comments, which may hold any bracket. Possessive, so an open quote costs no second look.
_OPAQUE = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*+"*|\'\'\'(?:[^']++|'(?!''))*+'*'''
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"\.(?:[\w \t-]*+\.){{{DEEPEST}}}")


def size_problem(path: Path, largest: int) -> str:
    """Returns why the file must not be read, or "".

    A device or a pipe may never end. Raises OSError.
    """
    state = path.stat()
    if not (stat.S_ISREG(state.st_mode) or stat.S_ISDIR(state.st_mode)):
        return "it is no ordinary file"
    return f"it is over the limit of {largest // MB:,} MB" if state.st_size > largest else ""


def line_too_deep(text: str) -> int | None:
    """Returns the first line of TOML or JSON that is nested too deeply, by brackets or by dots."""
    if text.count("[") + text.count("{") + text.count(".") <= DEEPEST:
        return None
    bare = _OPAQUE.sub(lambda match: "\n" * match[0].count("\n"), text)
    found, depth = _LONG_KEY.search(bare), 0
    for bracket in () if found else re.finditer(r"[\[\]{}]", bare):
        depth += 1 if bracket[0] in "[{" else -1
        if not 0 <= depth <= DEEPEST:  # below 0 the parser itself stops
            found = bracket if depth > 0 else None
            break
    return bare.count("\n", 0, found.start()) + 1 if found else None
