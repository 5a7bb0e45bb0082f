"""The settings with which one file is adapted, and which tests they select."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.ids import TestId, join_name
from torchgraft.source.units import Test
from torchgraft.workspace.records import Text
from torchgraft.workspace.releases import OLDEST, Version
from torchgraft.workspace.selectors import Selector

WHOLE_FILE = ("",)  # as the name of a test, "" stands for every test


@dataclass(frozen=True)
class Substitution:
    """A replacement of text that an adapter asks for."""

    find: Text
    replace: str
    regex: bool = False


class Selection(NamedTuple):
    """The tests of one file that are to be freed, to be moved, and to keep their run on the CPU."""

    tests: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    keeping_cpu: tuple[str, ...] = ()


NOTHING = Selection()


@dataclass(frozen=True)
class FileSettings:
    """All that decides how one file is adapted. A test is named as `Class::test`."""

    version: Version = OLDEST
    tests: tuple[str, ...] = ("",)  # those to free; "" is every test
    moved: tuple[str, ...] = ()  # CPU tests to put on the device
    excluded: tuple[str, ...] = ()
    drop_gates: bool = False
    rules_off: tuple[str, ...] = ()
    substitutions: tuple[Substitution, ...] = ()
    taken_back: tuple[tuple[str, str], ...] = ()  # tests that failed `--verify`, and why
    exported: tuple[str, ...] = ()  # names that other files import from it
    vocabulary: Vocabulary | None = None  # None stands for the built-in backends
    backend: str | None = None  # the device type of the workspace's backend
    keeps_cpu: bool = False  # a moved test runs on the device beside the CPU, and not in its place
    keeps_cpu_for: tuple[str, ...] = WHOLE_FILE  # the moved tests of which that is true
    asked: Selection = NOTHING  # selected on the command line, so it holds beside the adapters

    def reason_to_stay(self, test: Test) -> str:
        """Says why the settings keep the test as it is, or returns "" if it may be rewritten."""
        if not covers(self.tests, test) or covers(self.excluded, test):
            return "it is not selected"
        own = join_name(test.function.name.split("."))
        return next((reason for name, reason in self.taken_back if name == own), "")


@lru_cache(maxsize=16)
def _selectors(selection: tuple[str, ...]) -> tuple[frozenset[tuple[str, ...]], list[Selector]]:
    """Parses a selection. Plain names go into a set, so that many cost no more than a few."""
    parsed = [Selector.parse(str(TestId.of("file", name))) for name in selection]
    patterns = [each for each in parsed if re.search(r"[*?\[]", join_name(each.names))]
    return frozenset(each.names for each in parsed), patterns


def covers(selection: tuple[str, ...], test: Test) -> bool:
    """Tells whether a selection names the test, by the class that runs it or that defines it."""
    if "" in selection:
        return True
    spellings = (test.names, test.function.name.split("."))
    plain, patterns = _selectors(selection)
    return any(
        (names[0],) in plain or tuple(names) in plain or any(p.covers_test(names) for p in patterns)
        for names in spellings
    )
