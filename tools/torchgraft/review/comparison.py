"""Traces each test that a change touches, on several machines, before the change and after."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torchgraft.backends.accelerator import Accelerator
from torchgraft.review.behaviour.loaded_file import Case, Key, LoadedFile
from torchgraft.review.behaviour.trace import Machine, Trace
from torchgraft.review.side import Side
from torchgraft.source.source_tree import SourceTree

_NEUTRAL = re.compile(r"(?i)accelerator|privateuse|device_type|device_module|except_for|GPU_TYPE")
_OPT_IN = re.compile(r"\ballow_\w+=True")  # lets one more device in, and keeps the others
_DTYPES = re.compile(r"@dtypesIf\w+")
_MOST_INDIRECT = 30  # tests for one changed helper show the same as more would


@dataclass(frozen=True)
class TracedTest:
    """A test on one machine, in one version of its file."""

    module: LoadedFile
    case: Case
    trace: Trace

    @property
    def runs(self) -> bool:
        return not self.trace.skipped_by

    @property
    def uses_device(self) -> bool:
        return self.module.machine.device_type in self.trace.devices


class Comparison:
    """The tests of two versions of a file. `old` is None for a file that is reviewed whole."""

    def __init__(
        self, new: Side, old: Side | None, target: Accelerator, tree: SourceTree | None
    ) -> None:
        self.new, self.old, self._tree = new, old, tree
        self.vocabulary = new.file.vocabulary
        self.target, self.cuda, self.cpu = map(Machine, (target, self.vocabulary.cuda, None))
        self._mention = target.mention
        self.cuda_wheel = Machine(None, built_for=self.vocabulary.cuda)
        self._modules: dict[tuple[Side, Machine], LoadedFile] = {}

    def loaded(self, side: Side, machine: Machine) -> LoadedFile:
        if (side, machine) not in self._modules:
            self._modules[side, machine] = LoadedFile(side.file, machine, self._tree)
        return self._modules[side, machine]

    def _seen(self, side: Side | None, machine: Machine, key: Key) -> TracedTest | None:
        if not side or not (case := (module := self.loaded(side, machine)).case_on_the_device(key)):
            return None
        return TracedTest(module, case, module.trace(case))

    def after(self, machine: Machine, key: Key) -> TracedTest | None:
        """Traces a test after the change. Returns None if the machine's device has no such test."""
        return self._seen(self.new, machine, key)

    def before(self, machine: Machine, key: Key) -> TracedTest | None:
        return self._seen(self.old, machine, key)

    def runs(self, machine: Machine, key: Key) -> TracedTest | None:
        """Does as `after`, but also returns None if the test is skipped."""
        return seen if (seen := self.after(machine, key)) and seen.runs else None

    def ran(self, machine: Machine, key: Key) -> TracedTest | None:
        return seen if (seen := self.before(machine, key)) and seen.runs else None

    def names_the_target(self, text: str) -> bool:
        """Whether the text names the target accelerator, by its own name or as any accelerator."""
        return bool(self._mention.search(text) or _NEUTRAL.search(text))

    @cached_property
    def is_neutral(self) -> bool:
        """Whether the change is for any accelerator, so that other machines must go on working."""
        return not self._mention.search(_OPT_IN.sub("", self.new.changed_text))

    def changed_text(self, node: ast.AST) -> str:
        lines = range(self.new.file.first_line(node), getattr(node, "end_lineno", 0) + 1)
        changed = self.new.changed
        return "".join(self.new.line_text(n) for n in lines if changed is None or n in changed)

    def is_adapted(self, case: Case) -> bool:
        """Whether the test's function is changed to name the target, in more than its dtypes."""
        function = case.function
        text = self.changed_text(function.node) if function.scope.file is self.new.file else ""
        return self.names_the_target(_DTYPES.sub("", text)) or self._gains_a_device(case)

    def _gains_a_device(self, case: Case) -> bool:
        name = case.key.dotted
        versions = (side.functions.get(name) if side else None for side in (self.old, self.new))
        takes = [each and "device" in (a.arg for a in each.args.args) for each in versions]
        return bool(case.generated_by) and takes == [False, True]

    def is_opened(self, case: Case) -> bool:
        """Whether the test is adapted, or what decides where its class runs names the target."""
        shared = "".join(map(self.changed_text, case.class_gates))
        return self.is_adapted(case) or self.names_the_target(shared)

    @cached_property
    def _changed_names(self) -> set[str]:
        """The globals, attributes and helpers that the change gives another meaning."""
        names: set[str] = set()
        for node in self.new.changed_statements:
            if isinstance(node, ast.FunctionDef):
                names |= set() if node.name.startswith("test") else {node.name}
            elif not isinstance(node, ast.Import | ast.ImportFrom):
                use = self.new.file.scopes.names_in(node)
                names |= use.assigned | use.defined
        return names

    def _is_touched(self, case: Case) -> bool:
        own = [case.function.node] if case.function.scope.file is self.new.file else []
        if any(map(self.new.touches, [*own, *case.class_gates])):
            return True
        earlier = self.old.functions.get(case.key.dotted) if self.old else None
        return bool(self.old and earlier and self.old.touches(earlier))

    def _is_affected(self, case: Case, users: set[ast.AST]) -> bool:
        lineage = case.owner.lineage if case.owner else []
        own = (each.node for each in lineage if each.scope.file is self.new.file)
        changed_set_ups = self._changed_names & {"setUp", "setUpClass"}
        is_set_up = changed_set_ups and any(map(self.new.touches, own))
        call = case.generated_by
        is_chosen_by = call and self._changed_names & self.new.file.scopes.names_in(call.node).read
        return case.function.node in users or bool(is_set_up or is_chosen_by)

    @cached_property
    def keys(self) -> list[Key]:
        """The tests that the change touches, and some of those that use what it touches."""
        machines = [self.cuda, self.target] if self._may_hide_tests else [self.target]
        every = {
            k: cases[0] for m in machines for k, cases in self.loaded(self.new, m).cases.items()
        }
        direct = dict.fromkeys(key for key, case in every.items() if self._is_touched(case))
        callers = self.new.file.scopes.callers(self._changed_names) if self.old else []
        helpers = {name.rpartition(".")[2] for name in callers} - {name for _, name in every}
        callers += self.new.file.scopes.callers(helpers - {"forward", "__init__"})
        users: set[ast.AST] = {self.new.functions[name] for name in callers}
        others = [
            key for key in every if key not in direct and self._is_affected(every[key], users)
        ]
        return [*direct, *others[:_MOST_INDIRECT]]

    @cached_property
    def _may_hide_tests(self) -> bool:
        """Whether some tests may exist on CUDA alone."""
        module = self.loaded(self.new, self.target)
        calls = module.effects.instantiated.values()
        return any(len(call.values) > 2 for call in calls) or any(
            False in values for values in module.import_trace.conditions.values()
        )

    def has_changed_gate(self, key: Key) -> bool:
        """Whether the change touches a test's decorators or skips, or a global that they read."""
        for side in filter(None, (self.old, self.new)):
            function, owner = side.functions.get(key.dotted), side.classes.get(key.owner)
            if not function or not (side.touches(function) or side is self.old):
                return True
            decorators = [*function.decorator_list, *(owner.decorator_list if owner else ())]
            words = (re.findall(r"\w+", side.file.text(each)) for each in decorators)
            is_by_global = any(word in self._changed_names for each in words for word in each)
            is_touched = is_by_global or any(map(side.touches, decorators))
            if is_touched or "skip" in side.file.text(function).lower():
                return True
        return False

    def had_a_gate(self, key: Key) -> bool:
        """Whether the test was skipped without an accelerator, and the change touches its gate."""
        before = self.before(self.cpu, key) if self.has_changed_gate(key) else None
        return bool(before and not before.runs)

    def running(self) -> Iterator[tuple[Key, TracedTest]]:
        """Yields the touched tests that run on the target after the change."""
        return ((key, seen) for key in self.keys if (seen := self.runs(self.target, key)))
