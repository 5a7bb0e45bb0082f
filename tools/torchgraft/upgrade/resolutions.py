"""Remembers how a conflict was resolved, and resolves the same one again."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from torchgraft.patching.merging.joining import line_distance
from torchgraft.patching.merging.lines import conflict_sides, has_markers, merge_lines
from torchgraft.workspace.atomic import write_file


def _key(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:20]


def _sides_key(marked: bytes) -> str:
    return _key(repr(conflict_sides(marked)).encode())


@dataclass(frozen=True)
class Resolved:
    content: bytes
    kept_as: str  # the file that holds the resolution


@dataclass(frozen=True)
class Resolutions:
    """A folder of resolutions. Each is a `.conflict` and a `.resolved` file, named after the two sides."""

    folder: Path

    def record(self, marked: bytes, resolved: bytes) -> None:
        asked = self.folder / f"{_sides_key(marked)}.conflict"
        if asked.is_file() and asked.read_bytes() != marked:  # twin tests have the same sides
            asked = asked.with_stem(f"{asked.stem}-{_key(marked)}")
        write_file(asked.with_suffix(".resolved"), resolved)
        write_file(asked, marked)

    def replay(self, marked: bytes) -> Resolved | None:
        """Applies a stored resolution. The rest of the file may differ, as it does between releases."""
        found = {
            f: f.read_bytes() for f in sorted(self.folder.glob(f"{_sides_key(marked)}*.conflict"))
        }
        for asked in sorted(found, key=lambda each: line_distance(found[each], marked)):
            if (answer := asked.with_suffix(".resolved")).is_file():
                merged, clean = merge_lines(found[asked], answer.read_bytes(), marked)
                if clean and not has_markers(merged):
                    is_near = answer.is_relative_to(Path.cwd())
                    return Resolved(merged, os.path.relpath(answer) if is_near else str(answer))
        return None
