"""The settings with which one file is adapted, and which tests they select."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from torchgraft.adapt.sites.reasons import Reason, ReasonKind
from torchgraft.adapt.sites.spelling import NEUTRAL
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.ids import TestId, join_name
from torchgraft.source.units import Test
from torchgraft.upstream.added_modules import USUAL_MODULES, AddedModule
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


class Preamble(NamedTuple):
    """The statements that adapters add to a file."""

    top: tuple[str, ...] = ()  # above its imports
    after_import_of: tuple[tuple[str, str], ...] = ()  # a module, and a statement
    after_imports: tuple[str, ...] = ()
    before_definitions: tuple[str, ...] = ()


NO_PREAMBLE = Preamble()


class Selection(NamedTuple):
    """The tests of one file that are to be freed, moved, also kept on the CPU, and moved in doubt."""

    tests: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    keeping_cpu: tuple[str, ...] = ()
    named: tuple[str, ...] = ()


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
    preamble: Preamble = NO_PREAMBLE
    taken_back: tuple[tuple[str, str], ...] = ()  # a test, and why
    exported: tuple[str, ...] = ()  # names that other files import from it
    vocabulary: Vocabulary | None = None  # None stands for the built-in backends
    backend: str | None = None  # the device type of the workspace's backend
    asked_backend: str | None = None  # or that of `--backend`, which the patch records
    added_modules: tuple[AddedModule, ...] = USUAL_MODULES
    keeps_cpu: bool = False  # a moved test runs on the device beside the CPU, and not in its place
    keeps_cpu_for: tuple[str, ...] = WHOLE_FILE  # the moved tests of which that is true
    named: tuple[str, ...] = ()  # these are moved even where reading is unsure
    spelling: str = NEUTRAL  # of a move
    asked: Selection = NOTHING  # the part that commands asked for, which no adapter takes back

    def module_for(self, path: str) -> AddedModule:
        """Returns the added module from which a file takes the names that upstream lacks."""
        return self.added_modules[path.startswith("torch/")]

    def reason_to_stay(self, test: Test) -> str:
        is_selected = covers(self.tests, test)
        return self.veto(test) or ("" if is_selected else Reason(ReasonKind.NOT_SELECTED, ""))

    def veto(self, test: Test) -> str:
        """Says why the test must stay, even if another test needs it to change."""
        if covers(self.excluded, test):
            return Reason(ReasonKind.EXCLUDED, "")
        own = join_name(test.function.name.split("."))
        reasons = (reason for name, reason in self.taken_back if name == own)
        return next((Reason(ReasonKind.TAKEN_BACK, reason) for reason in reasons), "")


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
