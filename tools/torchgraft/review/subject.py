"""The file under review, beside what it was before the change."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.torch_names import DEVICE_TYPE_VARIABLES
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.merging.definitions import functions
from torchgraft.patching.merging.lineage import Lineage
from torchgraft.review.behaviour.trace import Event, EventKind
from torchgraft.review.comparison import Comparison
from torchgraft.review.device_spelling import is_plain_move, named_target, targets_of_change
from torchgraft.review.new_events import NewEvent, new_events
from torchgraft.review.side import Side
from torchgraft.source.cuda_conditions import Conditions
from torchgraft.source.source_tree import SourceTree
from torchgraft.source.syntax import DefinitionNode, Function, is_test_name

# These methods run without being named, so whoever uses their class is affected by them.
_IMPLICIT_METHODS = ("__init__", "forward", "setUp")


@dataclass(frozen=True)
class Pair:
    """A function that the change touches. One side is None if the function is new, or gone."""

    name: str
    old: Function | None
    new: Function | None

    @property
    def is_test(self) -> bool:
        return is_test_name(self.name)


class Edited(NamedTuple):
    """A function that is there before the change and after it."""

    pair: Pair
    old: Side
    before: Function
    after: Function


def _events(side: Side, name: str) -> list[Event]:
    function = side.functions.get(name)
    return side.flow.events(function) if function else []


class Subject:
    """The file under review, as each check is given it.

    `old` is None for a plain file. `whole` is false if only a patch's hunks are known.
    """

    def __init__(self, new: Side, old: Side | None, whole: bool = True) -> None:
        self.new = new
        self.old = old
        self.whole = whole
        self.file = new.file
        self.vocabulary: Vocabulary = new.file.vocabulary
        self.is_by_rules = False  # `adapt` wrote all of the change
        self.tree: SourceTree | None = None  # the files beside it, if they are at hand
        self._conditions: dict[Side, Conditions] = {}

    # The functions

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The new name of each function that the change renames, by its old name."""
        if not self.old or self.old.functions.keys() <= self.new.functions.keys():
            return {}
        found: dict[str, str] = {}
        old = functions(self.old.file)
        lineage = Lineage(old, functions(self.file))
        newcomers = self.new.functions.keys() - self.old.functions.keys()
        for name in self.old.functions.keys() - self.new.functions.keys():
            heirs = lineage.of(name).heirs if name in old else []
            found |= {name: heirs[0].name} if len(heirs) == 1 else {}
            for respelt in self.vocabulary.respellings(name):
                if respelt in newcomers:
                    found[name] = respelt
        return found

    @cached_property
    def pairs(self) -> list[Pair]:
        """The functions that the change touches. In a plain file, that is all of them."""
        new, old = self.new, self.old
        if not old:
            return [Pair(name, None, node) for name, node in new.functions.items()]
        pairs = []
        for old_name, node in old.functions.items():
            name = self.renamed.get(old_name, old_name)
            pairs.append(Pair(name, node, new.functions.get(name)))
        paired = {pair.name for pair in pairs}
        pairs += [Pair(n, None, node) for n, node in new.functions.items() if n not in paired]
        return [
            pair
            for pair in pairs
            if (pair.old and old.touches(pair.old)) or (pair.new and new.touches(pair.new))
        ]

    def both(self) -> Iterator[Edited]:
        """Yields each edited function, in both of its versions."""
        for pair in self.pairs:
            if self.old and pair.old and pair.new:
                yield Edited(pair, self.old, pair.old, pair.new)

    def edited_definitions(self) -> Iterator[tuple[DefinitionNode, DefinitionNode]]:
        """Yields each edited function, and each class that stays, before the change and after."""
        yield from ((each.before, each.after) for each in self.both())
        was = self.old.classes if self.old else {}
        yield from ((was[name], node) for name, node in self.new.classes.items() if name in was)

    # The devices

    @cached_property
    def targets(self) -> list[Accelerator]:
        """The accelerators that the change is written for. Nearly always there is one."""
        removed = self.old.changed_text if self.old else ""
        return targets_of_change(self.new.changed_text, removed, self.vocabulary)

    @cached_property
    def may_redirect_cuda(self) -> bool:
        """Whether CUDA's names may mean a vendor's device here, because of a module it imports."""
        # A helper in torch/ runs under whatever its caller has imported.
        is_helper = self.file.path.startswith("torch/")
        return is_helper or self.vocabulary.redirects_cuda(self.file.data)

    def conditions(self, side: Side) -> Conditions:
        """Returns the side's gates and guards. One that also lets a target pass is no CUDA gate."""
        if side not in self._conditions:
            vocabulary = self.vocabulary.without(frozenset(self.targets))
            self._conditions[side] = Conditions(side.file.outline, vocabulary)
        return self._conditions[side]

    def names_accelerator(self, node: ast.AST) -> bool:
        """Whether the node names a target, or whichever accelerator is present."""
        is_any = isinstance(node, ast.Name) and node.id in DEVICE_TYPE_VARIABLES
        return is_any or named_target(node, self.vocabulary) in self.targets

    def is_about_devices(self, text: str) -> bool:
        return "device" in text or self.vocabulary.names_a_device(text)

    def is_move(self, node: ast.AST | None) -> bool:
        """Whether the node moves a value to an accelerator, with no change of dtype."""
        return is_plain_move(node, self.vocabulary)

    @cached_property
    def behaviour(self) -> Comparison:
        """The traces of its tests on each machine, before the change and after."""
        return Comparison(self.new, self.old, self.targets[0], self.tree)

    @cached_property
    def new_events(self) -> list[NewEvent]:
        return new_events(self.behaviour)

    # The device flow

    def _affected(self) -> list[str]:
        """Returns the functions to follow: those that changed, and those that use one of them."""
        changed = [
            pair.name
            for pair in self.pairs
            if pair.new and (self.old or self.is_about_devices(self.file.text(pair.new)))
        ]
        helpers, classes = set(), set()
        for *owners, name in (each.split(".") for each in changed if not is_test_name(each)):
            if name in _IMPLICIT_METHODS and owners:
                classes.add(owners[0])
            else:
                helpers.add(name)
        callers = set(self.file.scopes.callers(helpers | classes))
        others = (n for n in self.new.functions if n in callers or n.partition(".")[0] in classes)
        return list(dict.fromkeys([*changed, *others]))

    @cached_property
    def events(self) -> list[Event]:
        """The events that `Side.flow` finds after the change, and did not find before."""
        old_names = {new_name: name for name, new_name in self.renamed.items()}
        found = []
        for name in self._affected():
            events = _events(self.new, name)
            if events and self.old:
                earlier = _events(self.old, old_names.get(name, name))
                more = Counter(each.kind for each in events) - Counter(e.kind for e in earlier)
                events = [event for event in events if event.kind in more]
            found += events
        return found

    def events_of(self, kind: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind == kind]

    def cause_of(self, event: Event) -> ast.AST:
        """Returns the changed node that brings the event about."""
        return next(filter(self.new.touches, (event.node, *event.origins)), event.node)
