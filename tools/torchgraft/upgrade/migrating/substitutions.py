"""Finds the edits that several hand patches make alike, so that an adapter can state them once."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from torchgraft.adapt.settings.file_settings import Substitution
from torchgraft.patching.merging.joining import line_counts
from torchgraft.source.logical_lines import Line
from torchgraft.upgrade.migrating.cutting import HandEdits
from torchgraft.upgrade.migrating.preambles import FEWEST_FILES
from torchgraft.upgrade.migrating.spelling import Difference

_ONE_LINE_IF = re.compile(rb"if .*:\n")
_SPECIAL = re.compile(r"[][(){}.*+?^$|\\]")


def _text(lines: Sequence[Line]) -> str:
    """Returns lines without the comments above the first, and without the end of the last."""
    whole = b"".join(line.text for line in lines).removeprefix(lines[0].lead)
    return whole.decode(errors="replace").replace("\r\n", "\n").rstrip()


def _escaped(text: str) -> str:
    """Returns a pattern for just this text. Unlike `re.escape`, it keeps spaces readable."""
    return _SPECIAL.sub(r"\\\g<0>", text).replace("\n", "\\n")


def _substitution(old: Sequence[Line], new: Sequence[Line]) -> Substitution:
    """Returns the edit as a substitution. If it takes out an `if`, the condition may be any."""
    header = _ONE_LINE_IF.fullmatch(old[0].code)
    if not (
        header and old[1:] and [x.code.strip() for x in old[1:]] == [x.code.strip() for x in new]
    ):
        return Substitution(_text(old), _text(new))
    # Conditions differ from file to file, and upstream changes them often.
    find = rf"^{old[0].indent.decode()}if .*:\n{_escaped(_text(old[1:]))}$"
    return Substitution(find, _text(new).replace("\\", "\\\\"), regex=True)


def _replacements(edits: HandEdits) -> Iterator[Substitution]:
    """Yields each stretch of lines below the first definition that the patch replaces with others."""
    old, lines, owners = edits.old.lines, edits.lines, edits.old.owners
    first = next((number for number, owner in enumerate(owners) if owner), len(old))
    changed = sorted(number for number in lines.changed if number > first and not owners[number])
    whole = _text(old) if changed else ""
    for _, run in groupby(enumerate(changed), key=lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in run]
        new = [x for n in numbers for x in (*lines.added.get(n, ()), lines.now[n]) if x]
        # What only names the device is the rules' work.
        is_own = any(
            edits.differences.get(n, Difference.OTHER) == Difference.OTHER for n in numbers
        )
        if new and is_own and numbers[-1] + 1 not in lines.added:
            found = _substitution([old[number] for number in numbers], new)
            pattern = found.find if found.regex else re.escape(found.find)
            is_alone = len(re.findall(pattern, whole, re.MULTILINE)) == 1
            if is_alone and "\ufffd" not in found.find + found.replace:
                yield found


def find_substitutions(files: Mapping[str, HandEdits]) -> dict[str, tuple[Substitution, ...]]:
    """Returns, for each file that has some, the replacements that other files have too."""
    own = {path: list(_replacements(edits)) for path, edits in files.items()}
    counts = Counter(each for found in own.values() for each in found)
    shared = {
        p: tuple(each for each in found if counts[each] >= FEWEST_FILES) for p, found in own.items()
    }
    return {path: found for path, found in shared.items() if found}


def _deleted_gates(edits: HandEdits) -> set[bytes]:
    """Returns the gates that the patch has deleted wherever the file had them."""
    deleted = (edits.old.lines[n].code for n in edits.lines.changed if not edits.lines.now[n])
    gates = {code.strip() for code in deleted if code.isascii() and edits.spelling.is_gate(code)}
    return gates - {line.code.strip() for line in edits.new.lines} if gates else gates


def find_gate_deletions(
    files: Mapping[str, HandEdits], remainders: Mapping[str, tuple[bytes, bytes]]
) -> dict[str, tuple[Substitution, ...]]:
    """Returns substitutions for the files in which all that remains is to delete such gates as others do.

    `remainders` has each file after the rules, and after the hand edits that remain.
    """
    own = {path: _deleted_gates(edits) for path, edits in files.items()}
    counts = Counter(gate for gates in own.values() for gate in gates)
    found = {}
    for path in (path for path in remainders if own.get(path)):
        before, after = map(line_counts, remainders[path])
        shared = {gate for gate in own[path] if counts[gate] >= FEWEST_FILES}
        if (gone := before - after) and gone.keys() <= shared and not after - before:
            patterns = (rf"^[ \t]*{_escaped(gate.decode())}\r?\n" for gate in sorted(gone))
            found[path] = tuple(Substitution(each, "", regex=True) for each in patterns)
    return found
