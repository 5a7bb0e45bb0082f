"""Reads and edits a series file, in which quilt lists the patches to apply, in order."""

import posixpath
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.limits import LARGEST_PATCH
from torchgraft.workspace.text import read_text

SERIES_NAME = "series"
USUAL_LEVEL = 1
_COMMENT = re.compile(r"(?:^|\s)#.*")
# It ends the line of a patch that torchgraft turned off, and so may turn on again.
_TURNED_OFF = "  # left out: "


def _name(line: str) -> str:
    """Returns the patch that a line names, even if the line is a comment."""
    return posixpath.normpath(next(iter(line.lstrip("# \t").split()), ""))


def _level(options: list[str], where: str) -> int:
    if not (found := re.fullmatch(r"(?:-p ?(\d{1,2}))?", " ".join(options))):
        raise TorchgraftError(
            f"{where}: cannot read {' '.join(options)!r}. Only -pN may follow a patch's name, "
            "and the name has no spaces. For -R, store the reversed patch."
        )
    return int(found[1] or USUAL_LEVEL)


@lru_cache(maxsize=8)  # a set asks for the level of each of its patches
def _levels(text: str, file: Path) -> dict[str, int]:
    levels: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), start=1):
        if not (words := _COMMENT.sub("", line).split()):
            continue
        name, where = _name(line), f"{file}: line {number}"
        if re.match(r"(<{7}|={7}|>{7})", name):
            raise TorchgraftError(f"{where} is a marker of git's conflict. Resolve that first.")
        if name.partition("/")[0] in ("", ".", ".."):
            raise TorchgraftError(
                f"{where}: {words[0]} is not in the folder of patches. Put a link to it there."
            )
        if name in levels:
            raise TorchgraftError(f"{where}: {name} is listed twice. Delete one of the lines.")
        levels[name] = _level(words[1:], where)
    return levels


@dataclass
class Series:
    """A series file. An edit changes one line, so that all comments stay."""

    file: Path
    text: str

    @classmethod
    def read(cls, file: Path) -> "Series":
        return cls(file, read_text(file, LARGEST_PATCH))

    @property
    def levels(self) -> dict[str, int]:
        """The patches in order, each with the number of folders that `patch -p` takes off."""
        return _levels(self.text, self.file)

    @property
    def mentioned(self) -> set[str]:
        """The patches that are listed, and those that are turned off by a comment."""
        return set(map(_name, self.text.splitlines()))

    def _replace(self, name: str, line: str | None) -> None:
        """Replaces the line that lists `name`. A patch that is not listed goes to the end."""
        lines = self.text.splitlines()
        own = (
            number
            for number, each in enumerate(lines)
            if _name(each) == name and (_COMMENT.sub("", each).strip() or _TURNED_OFF in each)
        )
        at = next(own, len(lines))
        comment = _COMMENT.search(lines[at].lstrip("# ")) if lines[at:] else None
        remark = comment[0] if comment and _TURNED_OFF not in lines[at] else ""
        lines[at : at + 1] = [] if line is None else [line + remark]
        self.text = "".join(f"{each}\n" for each in lines)

    def put(self, name: str, level: int = USUAL_LEVEL, instead_of: str = "") -> None:
        """Lists a patch: in its own place, in that of another one, or else at the end."""
        if len(name.split()) > 1 or name.startswith("#"):
            raise TorchgraftError(f"{self.file}: a series cannot list {name!r}. Rename the patch.")
        if self.levels.get(name) != level:
            place = instead_of if instead_of in self.levels and name not in self.levels else name
            self._replace(place, name if level == USUAL_LEVEL else f"{name} -p{level}")

    def insert(self, name: str, level: int, before: str) -> None:
        """Lists a new patch above another one and its comments. One that was turned off keeps its place."""
        if before in self.levels and name not in self.mentioned:
            lines = self.text.splitlines()
            at = next(n for n, line in enumerate(lines) if _name(_COMMENT.sub("", line)) == before)
            while at and lines[at - 1].startswith("#"):
                at -= 1
            lines.insert(at, f"# {name}{_TURNED_OFF}")
            self.text = "".join(f"{each}\n" for each in lines)
        self.put(name, level)

    def turn_off(self, name: str, why: str) -> None:
        if name in self.levels:
            self._replace(name, f"# {name}{_TURNED_OFF}{why}")

    def remove(self, name: str) -> None:
        if name in self.levels:
            self._replace(name, None)

    def save(self) -> None:
        if not self.file.is_file() or self.text != Series.read(self.file).text:
            write_file(self.file, self.text)
