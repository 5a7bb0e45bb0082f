"""Names the file, the table and the line that a message is about."""

import re
import reprlib
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.limits import LARGEST_RESULTS
from torchgraft.workspace.text import read_text


@dataclass(frozen=True)
class Where:
    """The place of a table in its file. Parsers keep no lines, so a message looks its line up."""

    label: str
    path: Path | None = None  # without it, no line is named
    keys: tuple[tuple[str, int], ...] = ()  # each with its number among the tables of that name

    @classmethod
    def file(cls, path: Path) -> "Where":
        return cls(str(path), path)

    def within(self, key: str, number: int = 0) -> "Where":
        """Returns the place of the table under `key`, or of that number in a list of tables."""
        if not number:
            return Where(f"{self.label}: [{key}]", self.path, (*self.keys, (key, 1)))
        # Only TOML repeats the key before each table, by which its line can be found.
        path = self.path if self.path and self.path.suffix.lower() == ".toml" else None
        return Where(f"{self.label}: [[{key}]] number {number}", path, (*self.keys, (key, number)))

    def _line(self, key: str, item: str) -> int | None:
        if not (self.path and self.path.is_file()):
            return None
        text, at = read_text(self.path, LARGEST_RESULTS), None
        for name, number in (*self.keys, *([(key, 1)] if key else [])):
            quoted = rf"[\"']?(?P<key>{re.escape(name)})[\"']?[ \t]*"
            starts = re.compile(rf"(?m)^(?:[^#\n]*?[\[{{,.])?[ \t]*{quoted}[=:.\]]")
            found = starts.finditer(text, text.rfind("\n", 0, at or 0) + 1)
            at = next((m.start("key") for n, m in enumerate(found, 1) if n == number), at)
        if item and at is not None:
            within = re.compile(rf"[^\]=]*=[^\]=]*?[\"']{re.escape(item)}[\"']").match(text, at)
            at = within.end() - 1 if within else at
        return None if at is None else text.count("\n", 0, at) + 1

    def located(self, cause: str, key: str = "", item: str = "") -> str:
        """Returns `cause` after the line of the table, of its `key`, or of an `item` in its list."""
        line = self._line(key, item)
        return f"{self.label}{f': line {line}' if line else ''}: {cause}"

    def error(self, cause: str, key: str = "", item: str = "") -> TorchgraftError:
        return TorchgraftError(self.located(cause, key, item))


def briefly(value: object) -> str:
    """Returns a value's repr, cut short enough for a message."""
    return repr(value[:60]) if isinstance(value, str) else reprlib.repr(value)[:60]
