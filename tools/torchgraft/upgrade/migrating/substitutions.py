"""Finds the edits that several hand patches make alike, outside any function or class."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from torchgraft.adapt.settings.file_settings import Substitution
from torchgraft.source.logical_lines import Line
from torchgraft.upgrade.migrating.cutting import HandEdits
from torchgraft.upgrade.migrating.preambles import FEWEST_FILES
from torchgraft.upgrade.migrating.spelling import Difference


def _text(lines: Sequence[Line]) -> str:
    """Returns lines without the comments above the first, and without the end of the last."""
    whole = b"".join(line.text for line in lines).removeprefix(lines[0].lead)
    return whole.decode(errors="replace").replace("\r\n", "\n").rstrip()


def _replacements(edits: HandEdits) -> Iterator[Substitution]:
    """Yields each stretch of lines below the first definition that the patch replaces with others."""
    old, lines, owners = edits.old.lines, edits.lines, edits.old.owners
    first = next((number for number, owner in enumerate(owners) if owner), len(old))
    changed = sorted(number for number in lines.changed if number > first and not owners[number])
    whole = "\n".join(_text([line]) for line in old[first:]) if changed else ""
    for _, run in groupby(enumerate(changed), key=lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in run]
        new = [x for n in numbers for x in (*lines.added.get(n, ()), lines.now[n]) if x]
        # What only names the device is the rules' work.
        is_own = any(
            edits.differences.get(n, Difference.OTHER) == Difference.OTHER for n in numbers
        )
        if new and is_own and numbers[-1] + 1 not in lines.added:
            found = Substitution(_text([old[number] for number in numbers]), _text(new))
            if whole.count(found.find) == 1 and "\ufffd" not in found.find + found.replace:
                yield found


def find_substitutions(files: Mapping[str, HandEdits]) -> dict[str, tuple[Substitution, ...]]:
    """Returns, for each file that has some, the replacements that other files have too."""
    own = {path: list(_replacements(edits)) for path, edits in files.items()}
    counts = Counter(each for found in own.values() for each in found)
    shared = {
        p: tuple(each for each in found if counts[each] >= FEWEST_FILES) for p, found in own.items()
    }
    return {path: found for path, found in shared.items() if found}
