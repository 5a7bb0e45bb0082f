"""Cuts the hand edits of one file down to what the rules do not do.

An edit is dropped only if it names a device, or opens a gate, where the rules do so too. Any other
is made again on top of the rules' output.
"""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain

from torchgraft.patching.merging.tokens import merge_tokens
from torchgraft.source.guards import negated
from torchgraft.source.logical_lines import Line
from torchgraft.upgrade.migrating.alignment import Alignment, Lines, align
from torchgraft.upgrade.migrating.imports import Code, imports_of, is_top_import
from torchgraft.upgrade.migrating.remainder import Remainder, with_import_edits
from torchgraft.upgrade.migrating.spelling import (
    Difference,
    Spelling,
    bare,
    decoded,
    meaning,
    statement_of,
)

_BINDING = re.compile(r"(?:def|class) (\w+)|(?:self \. )?(\w+) = ")
_MAKES_TENSORS = re.compile(r"\b(?:torch|nn) \. [\w. ]+ \(|(?<!\. )\b[A-Z][a-z]\w* \(")
_DEVICE_VARIABLE = re.compile(r"\b(?:device|accelerator)\w*")
_SKIP = re.compile(rb"return\s|self\.skipTest\(|raise (?:unittest\.)?SkipTest\(")


class Clash(Exception):
    """A hand edit cannot be made on top of what the rules did."""

    def __init__(self, cause: str, function: str = "") -> None:
        super().__init__(cause)
        self.function = function


@dataclass(frozen=True)
class Ruled:
    """What the rules and the preamble made of a file."""

    content: bytes
    freed: Collection[str] = ()
    moved: Collection[str] = ()
    lacking: Collection[str] = ()  # the capabilities that the vendor's device is not known to have
    after_imports: Collection[str] = ()  # the names that the preamble binds there
    exported: Collection[str] = ()  # the words in the hand edits of the files that import it


@dataclass(frozen=True)
class Cut:
    content: bytes
    opened: set[str]  # the tests and classes whose gates the patch opened. "" is the whole file
    moved_by_hand: set[str]  # the functions in which a move stays
    reopened: bool  # it takes out gates that the rules put in


class HandEdits:
    """What a hand patch does to one file, apart from the preamble. Raises UnreadableSource."""

    def __init__(self, upstream: bytes, by_hand: bytes, spelling: Spelling) -> None:
        self.spelling, self.old, self.new = spelling, Lines(upstream), Lines(by_hand)
        self.lines = align(self.old, self.new, spelling)
        self.differences = {
            number: spelling.difference(self.old.lines[number].code, now.code)
            for number in self.lines.changed
            if (now := self.lines.now[number])
        }

    @property
    def is_empty(self) -> bool:
        return not (self.lines.changed or self.lines.added)

    def words(self) -> set[str]:
        """Returns the words of the lines that the patch has written."""
        changed = (self.lines.now[number] for number in self.differences)
        lines = chain(filter(None, changed), *self.lines.added.values())
        return set(re.findall(r"\w+", decoded(b" ".join(line.code for line in lines))))

    def owner_of_added(self, number: int, line: Line) -> str:
        """Returns the function that a line was added to, which may end above the line of this number."""
        below = self.old.lines[number]
        is_above = len(line.indent) > len(below.indent) and not line.is_decorator
        return self.old.owners[number - 1 if is_above and number else number]

    def with_new_tensors(self) -> set[str]:
        """Returns the functions in which the patch adds what may be a CPU tensor, which no rule moves."""

        def makers(line: Line | None) -> int:
            text = bare(line.code) if line and not (line.is_decorator or line.defines) else ""
            return (
                0
                if "device" in text or self.spelling.vendor_words(text)
                else len(_MAKES_TENSORS.findall(text))
            )

        old, lines = self.old, self.lines
        changed = (n for n in self.differences if makers(lines.now[n]) > makers(old.lines[n]))
        found = {old.owners[number] for number in changed}
        for number, added in lines.added.items():
            is_new_function = any(
                line.defines and len(line.indent) <= len(old.lines[number].indent) for line in added
            )
            found |= {
                self.owner_of_added(number, line)
                for line in added
                if makers(line) and not is_new_function
            }
        return found


class _Cutter:
    def __init__(self, hand: HandEdits, ruled: Ruled) -> None:
        self._hand, self._ruled, self._spelling = hand, ruled, hand.spelling
        self._old, self._owners, self._mine = hand.old.lines, hand.old.owners, hand.lines
        self._by_rules = Lines(ruled.content)
        self._theirs: Alignment = align(hand.old, self._by_rules, hand.spelling)
        self._renamed = self._renamed_names()
        self._opened: set[str] = set()

    def _renamed_names(self) -> dict[str, str]:
        """Returns the old name of each function and variable that the patch named after its device."""
        found = {}
        for number in self._hand.differences:
            sides = (self._old[number], self._mine.now[number])
            old, new = (_BINDING.match(bare(line.code)) for line in sides if line)
            if old and new and old[0] != new[0] and self._spelling.vendor_words(new[0]):
                found[new[1] or new[2]] = old[1] or old[2]
        return found

    def _new_names_in(self, line: Line | None) -> set[str]:
        words = re.findall(r"\w+", bare(line.code)) if line and self._renamed else ()
        return self._renamed.keys() & words

    def _closes(self, line: Line) -> bool:
        """Tells whether a gate that the rules wrote keeps the vendor's device out."""
        text = bare(line.code)
        return bool(self._spelling.cuda_words(text)) or any(
            name in text.lower() for name in self._ruled.lacking
        )

    def _rules_open(self, number: int) -> bool:
        now = self._theirs.now[number]
        return number in self._theirs.changed and not (now and self._closes(now))

    def _rules_rename(self, number: int, mine: Line) -> bool:
        """Tells whether the rules leave no name of CUDA in a line that the patch has replaced."""
        theirs = self._theirs.now[number]
        if number not in self._theirs.changed and self._owners[number] not in self._ruled.freed:
            return False
        old_names = {self._renamed[name] for name in self._new_names_in(mine)}
        words = re.findall(r"\w+", bare(theirs.code)) if theirs else []
        left = " ".join(word for word in words if word not in old_names)
        return self._spelling.cuda_words(left) <= self._spelling.cuda_words(bare(mine.code)) and (
            not any(name in left.lower() for name in self._ruled.lacking if mine.is_decorator)
        )

    def _rules_move(self, number: int) -> bool:
        theirs = self._theirs.now[number]
        if self._owners[number] in self._ruled.moved:
            return True
        if not (theirs and number in self._theirs.changed):
            return False
        before, after = (
            len(_DEVICE_VARIABLE.findall(text)) + self._spelling.vendor_words(text)
            for text in (bare(self._old[number].code), bare(theirs.code))
        )
        return after > before and not self._spelling.cuda_words(bare(self._old[number].code))

    def _is_given(self, number: int) -> bool:
        """Tells whether the rules give the meaning of the patch's change to a line's code."""
        mine, theirs = self._mine.now[number], self._theirs.now[number]
        if not mine:
            return not theirs and not self._theirs.added.get(number + 1)
        difference = self._hand.differences[number]
        if difference == Difference.LAYOUT or (
            theirs and meaning(theirs.code) == meaning(mine.code)
        ):
            return True
        if difference == Difference.MOVE:
            return self._rules_move(number) and self._rules_rename_all(number, mine)
        return difference == Difference.NAME and self._rules_rename(number, mine)

    def _rules_rename_all(self, number: int, mine: Line) -> bool:
        before, after = (self._spelling.cuda_words(bare(x.code)) for x in (self._old[number], mine))
        return before == after or self._rules_rename(number, mine)

    def _block(self, number: int) -> range:
        end = number + 1
        while len(self._old[end].indent) > len(self._old[number].indent) and self._old[end].code:
            end += 1
        return range(number + 1, end)

    def _opened_gate(self, number: int) -> range | None:
        """Returns the lines that went with a gate, if the patch has taken out this line as one."""
        line, now = self._old[number], self._mine.now
        if line.is_decorator:
            return range(0) if self._spelling.is_gate(line.code) else None
        node, block = statement_of(line.code), self._block(number)
        if not (isinstance(node, ast.If) and block) or self._old[block.stop].code.startswith(
            (b"else", b"elif")
        ):
            return None
        if wanted := negated(node.test):
            only_skips = all(not now[n] and _SKIP.match(self._old[n].code) for n in block)
            return block if only_skips and self._spelling.asks_for_cuda(wanted) else None
        is_unwrapped = all(now[n] for n in block) and not any(n in self._mine.added for n in block)
        return block if is_unwrapped and self._spelling.asks_for_cuda(node.test) else None

    def _kept_lines(self) -> tuple[set[int], set[int]]:
        """Returns the lines whose change by hand stays, and those whose indentation by hand does."""
        changed = {n for n in self._mine.changed if not is_top_import(self._old[n])}
        kept = {number for number in changed if not self._is_given(number)}
        indented = {
            n for n in changed if (now := self._mine.now[n]) and now.indent != self._old[n].indent
        }
        for number in sorted(n for n in changed if not self._mine.now[n]):
            if (block := self._opened_gate(number)) is None:
                continue
            self._opened.add(self._owners[number])
            if self._rules_open(number):
                kept -= {number, *(n for n in block if not self._mine.now[n])}
                indented -= set(block)
        # A name that one remaining line has, every line needs.
        added = (line for lines in self._mine.added.values() for line in lines)
        names = {name for line in added for name in self._new_names_in(line)}
        names |= self._renamed.keys() & self._ruled.exported
        using = {n: self._new_names_in(self._mine.now[n]) for n in changed} if self._renamed else {}
        while more := {
            n for n in using.keys() - kept if using[n] & names.union(*(using[k] for k in kept))
        }:
            kept |= more
        return kept, indented

    def _clash(self, verb: str, number: int) -> Clash:
        line = decoded(self._old[number].code).splitlines()[0]
        cause = f"the rules would {verb} a line that was changed by hand: {line}"
        return Clash(cause, self._owners[number])

    def _merged(self, number: int, mine: Line) -> bytes:
        """Returns the code of a line whose change by hand stays, with the rules' change if that fits."""
        old, theirs = self._old[number].code, self._theirs.now[number]
        if number not in self._theirs.changed:
            return mine.code
        if (
            not theirs
            and self._hand.differences[number] == Difference.OTHER
            and not mine.is_decorator
        ):
            raise self._clash("replace", number)
        is_moved = self._rules_move(number)
        if (
            theirs
            and self._hand.differences[number] == Difference.OTHER
            and not self._new_names_in(mine)
        ):
            rest = self._spelling.with_old_names(old, mine.code, moves_too=is_moved)
            both = merge_tokens(old, rest, theirs.code, context=0)
            cuda_words = self._spelling.cuda_words
            if both and _is_valid(both) and cuda_words(bare(both)) <= cuda_words(bare(mine.code)):
                return both
        if (
            is_moved
            and _MAKES_TENSORS.search(bare(mine.code))
            and not self._spelling.vendor_words(bare(mine.code))
        ):
            raise self._clash("move", number)
        return mine.code

    def _kept_additions(self) -> Iterator[tuple[int, list[Line]]]:
        theirs = {
            (line.indent, meaning(line.code))
            for lines in self._theirs.added.values()
            for line in lines
        }
        for number, lines in self._mine.added.items():
            code = [line for line in lines if not is_top_import(line)]
            if number in self._theirs.added and all(
                (x.indent, meaning(x.code)) in theirs for x in code
            ):
                code = []
            is_alone = all(self._spelling.only_moves(line.code) for line in code)
            if is_alone and all(
                self._hand.owner_of_added(number, x) in self._ruled.moved for x in code
            ):
                code = []
            yield number, [line for line in lines if code or is_top_import(line)]

    def _is_opened(self, owner: str) -> bool:
        return any(not each or f"{owner}.".startswith(f"{each}.") for each in self._opened)

    def cut(self, package: str | None) -> Cut:
        kept, indented = self._kept_lines()
        rest = Remainder(self._old, self._mine, self._theirs, added=dict(self._kept_additions()))
        for number in kept | indented:
            mine, theirs = self._mine.now[number], self._theirs.now[number]
            if not (mine or theirs or self._old[number].is_decorator):
                raise self._clash("replace", number)
            if not mine:
                rest.changed[number] = None
            elif number in kept:
                rest.changed[number] = mine._replace(code=self._merged(number, mine))
            elif theirs:
                rest.changed[number] = (
                    mine._replace(code=theirs.code) if number in self._theirs.changed else mine
                )
        for number, lines in self._theirs.added.items():
            if self._is_opened(self._owners[number]):
                rest.reopened |= {(number, x) for x in lines if x.is_decorator and self._closes(x)}
        whole = Code(self._hand.new.lines)
        with_import_edits(
            rest, whole, imports_of(self._by_rules.lines), self._ruled.after_imports, package
        )
        named = (n for n, kind in self._hand.differences.items() if kind == Difference.NAME)
        opened = self._opened | {self._owners[n] for n in named if self._old[n].is_decorator}
        moves = (n for n in kept if self._hand.differences.get(n) == Difference.MOVE)
        return Cut(rest.content(), opened, {self._owners[n] for n in moves}, bool(rest.reopened))


def _is_valid(code: bytes) -> bool:
    node = statement_of(code)
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call)) if node else ()
    keywords = ([each.arg for each in call.keywords if each.arg] for call in calls)
    return bool(node) and all(len(names) == len(set(names)) for names in keywords)


def cut_down(hand: HandEdits, ruled: Ruled, package: str | None) -> Cut:
    """Returns the rules' output with the hand edits that remain. Raises Clash.

    `package` is the backend's, which a file need not import unless it reads the name.
    """
    return _Cutter(hand, ruled).cut(package)
