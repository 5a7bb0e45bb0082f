"""Remembers how a conflict was resolved, and resolves the same one again."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from torchgraft.patching.merging.lines import conflict_sides, has_markers, merge_lines
from torchgraft.workspace.atomic import write_file


@dataclass(frozen=True)
class Resolutions:
    folder: Path

    def _pair(self, key: bytes) -> tuple[Path, Path]:
        name = hashlib.sha256(key).hexdigest()[:20]
        return self.folder / f"{name}.conflict", self.folder / f"{name}.resolved"

    def _files(self, marked: bytes) -> tuple[Path, Path]:
        """Those for this very text if there are any, or else for any text with these conflicts."""
        own = self._pair(marked)
        return own if own[0].is_file() else self._pair(repr(conflict_sides(marked)).encode())

    def kept(self, marked: bytes) -> str:
        answer = self._files(marked)[1]
        return os.path.relpath(answer) if answer.is_relative_to(Path.cwd()) else str(answer)

    def record(self, marked: bytes, resolved: bytes) -> None:
        asked, answer = self._files(marked)
        if asked.is_file() and asked.read_bytes() != marked:  # a twin's, which stays
            asked, answer = self._pair(marked)
        write_file(answer, resolved)
        write_file(asked, marked)

    def replay(self, marked: bytes) -> bytes | None:
        """The rest of the file may differ, as it does from one release to the next."""
        asked, answer = self._files(marked)
        if not (asked.is_file() and answer.is_file()):
            return None
        merged, clean = merge_lines(asked.read_bytes(), answer.read_bytes(), marked)
        return merged if clean and not has_markers(merged) else None
