"""Moves a file's CPU tests to the device: models, inputs and expected values together."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from torchgraft.adapt.freeing.freer import Freeing
from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.adapt.judging.cpu_signs import KNOWN_HELPERS
from torchgraft.adapt.judging.judgement import Case, judge, staying_cases
from torchgraft.adapt.judging.stage import Stage
from torchgraft.adapt.judging.torchscript import compiled_edits, torchscript_obstacle
from torchgraft.adapt.moving.shared_memory import relies_on_shared_memory
from torchgraft.adapt.settings.file_settings import covers
from torchgraft.adapt.settings.spelling import NEUTRAL, device_of
from torchgraft.adapt.sites.findings import Finder, Findings, RuleMatch
from torchgraft.adapt.sites.reasons import ReasonKind, kind_of
from torchgraft.adapt.sites.rule import Role, Rule
from torchgraft.adapt.writing.device_classes import CLASSIFICATION, per_device_obstacle
from torchgraft.source.syntax import callee_of, dotted, last_name
from torchgraft.source.tensors import MAKER_NAME
from torchgraft.source.units import Test, Unit

_KNOWS_DEVICES = re.compile(r"(?i)accelerator|device_type|^device$|^devices$|gpu")
_TRACING = re.compile(
    r"compile|optimize\w*|export\w*|\w*trace\w*|make_fx|aot_\w+|CompileCounter\w*|standard_test"
)
_READS_GRAPH = re.compile(r"graphs?|nodes|code|standard_test|\w*guard\w*")
_COUNTS_OPS = re.compile(r"\w*op_count|num_\w*|expected_ops\w*")
_HOLDS_TENSORS = re.compile(
    rf"{MAKER_NAME.pattern}|Parameter|\w*(RNN|Cell|Attention|Transformer)\w*"
)
_THREADS = {"Thread", "threading", "ThreadPoolExecutor"}
_STARTS_RANKS = re.compile(r"_spawn_(processes|threads)")
_NAMES_A_DEVICE = {"accelerator", "ACCELERATOR", "CPU", "MPS", "XPU"}  # as classifications do
_is_known_helper = cache(KNOWN_HELPERS.fullmatch)
_SEEDING = {"manual_seed", "set_rng_seed"}
_PLAIN_BASES = re.compile(r"object|(NN|Jit|JitCommon|Inductor|NestedTensor)?TestCase|\w*Logging\w*")
_RECORDED_VALUE = re.compile(
    r"\d\.\d{4}|approx\(-?\d\.\d{3}|(randperm|randint|multinomial).*\[\d+, \d+, \d"
)


def _known_helpers(unit: Unit) -> set[str]:
    return set(filter(_is_known_helper, unit.names))


class Moving:
    """Finds where one file makes tensors and modules. `stage` decides which tests are moved."""

    def __init__(self, freeing: Freeing, rules: Sequence[Rule]) -> None:
        self.freeing, self.outline, self.settings = freeing, freeing.outline, freeing.settings
        self.file = freeing.file
        self.finder = Finder(self.file, rules, self.settings.rules_off, ())
        self.findings: dict[Unit, Findings] = {}
        self.outside = OutsideReach(self.outline, freeing.index, _known_helpers)
        self._knowing: dict[Unit, bool] = {}
        # A test that keeps its run on the CPU is given its device.
        self.spelling = NEUTRAL if self.settings.keeps_cpu else self.settings.spelling
        methods = {*self.file.vocabulary.target_types, device_of(self.spelling)}
        self._device_attributes = _NAMES_A_DEVICE | methods

    def _names_a_device(self, word: str) -> bool:
        return bool(_KNOWS_DEVICES.search(word) or self.file.vocabulary.target_word.search(word))

    def _knows_devices(self, unit: Unit) -> bool:
        if unit not in self._knowing:
            cuda = self.freeing.findings.get(unit)
            has_sites = bool(cuda and (cuda.edits or cuda.blockers or cuda.needs))
            words = (*unit.names, *unit.own_attributes)
            is_named = not unit.attributes.isdisjoint(self._device_attributes)
            self._knowing[unit] = has_sites or is_named or any(map(self._names_a_device, words))
        return self._knowing[unit]

    def _is_cpu_test(self, test: Test) -> bool:
        gates = self.freeing.gates
        takes_device = any(self._names_a_device(each.arg) for each in test.node.args.args)
        gate_units = (gate.unit for gate in gates.over(test))
        around = [*test.reach, *gate_units, *gates.for_any_accelerator]
        return not (
            self.freeing.outside.has_choosing_base(test.owner)
            or takes_device
            or gates.is_device_generic(test)
            or any(map(self._knows_devices, around))
        )

    def _is_followed(self, blocker: RuleMatch, unit: Unit) -> bool:
        """Tells whether the blocker is about code in another file that can be read and judged."""
        outside, node = self.outside, blocker.node
        if kind_of(blocker.reason) == ReasonKind.INHERITED:
            return any(last_name(node) in base.members for base in outside.bases(unit.owner))
        is_elsewhere = kind_of(blocker.reason) == ReasonKind.DEFINED_ELSEWHERE
        return is_elsewhere and bool(outside.find(dotted(callee_of(node))))

    def _reason_outside(self, test: Test) -> str:
        for base in (b for c in test.classes for b in c.node.bases):
            is_own = dotted(base) in self.outline.class_named
            is_known = is_own or _PLAIN_BASES.fullmatch(last_name(base))
            if not (is_known or self.outside.find(dotted(base))):
                return f"its base class {last_name(base)} may make CPU tensors"
        for piece in self.outside.of(test).pieces:
            if _STARTS_RANKS.fullmatch(piece.name.rpartition(".")[2]):
                return "it starts ranks, whose collectives may be for the CPU"
            if piece.traits.is_for_the_cpu and not _PLAIN_BASES.fullmatch(piece.owner or ""):
                return f"{piece.name} in {piece.path} makes CPU tensors, or needs them"
        return ""

    def _find(self, unit: Unit) -> Findings:
        if unit not in self.findings:
            # A moved test still runs on the CPU if there is no accelerator, and has no gate.
            site = replace(self.freeing.site(unit), drop_gates=False, spelling=self.spelling)
            findings = self.findings[unit] = self.finder.find(site)
            findings.blockers = [b for b in findings.blockers if not self._is_followed(b, unit)]
        return self.findings[unit]

    def keeps_cpu(self, test: Test) -> bool:
        """Tells whether the moved test also keeps its run on the CPU.

        Upstream's linter lets a classified class take a device in no other way.
        """
        is_asked = self.settings.keeps_cpu and covers(self.settings.keeps_cpu_for, test)
        is_classified = bool(test.owner and test.owner.lookup(CLASSIFICATION))
        return is_asked or (is_classified and self.spelling == NEUTRAL)

    def device_class_obstacle(self, test: Test) -> str:
        """Says why the test cannot run on the device beside the CPU."""
        if self.spelling != NEUTRAL:
            return "its spelling names one device"
        for unit in (each for each in test.reach if each is not test.function):
            is_method = unit.owner is test.owner and "self" in unit.bound
            for edit in self.findings[unit].edits if unit in self.findings else ():
                if not (is_method and self.file.function_of(edit.node) is unit.node):
                    return f"{unit.name or 'its file'} makes tensors, and cannot know the test's device"
        edits = self.findings[test.function].edits if test.function in self.findings else []
        if any(self.file.start(each.node) < self.file.start(test.function.node) for each in edits):
            return "its decorator makes tensors, and cannot know the test's device"
        return per_device_obstacle(self.outline, test, self.settings)

    def _would_see_another_graph(self, test: Test) -> bool:
        """Tells whether the test inspects a compiled graph that the edits would change.

        `device=` changes the text of a graph. `.to()` also adds an op to it.
        """
        words = test.words
        if not any(map(_TRACING.fullmatch, words)):
            return False
        edits = compiled_edits(self.file, test, self.findings)
        if any(map(_READS_GRAPH.fullmatch, words)):
            return any(edits)
        added = (splice.text for edit in edits for splice in edit.splices)
        return any(map(_COUNTS_OPS.fullmatch, words)) and any("(" in text for text in added)

    def _relies_on_the_cpu(self, test: Test) -> str:
        words = test.words
        if not self.freeing.gates.generated.isdisjoint(test.classes):
            return "its class is a template for tests that are made elsewhere"
        bound = (name for unit in test.reach for name in sorted(unit.bound))
        if name := next((each for each in bound if "cpu" in each.lower()), None):
            return f"it has a name {name}, so the CPU may be its point"
        if words & _SEEDING and _RECORDED_VALUE.search(self.file.text(test.function.node)):
            return "it expects the CPU's random numbers"
        if self._would_see_another_graph(test):
            return "code that it compiles makes tensors, and a device would change the graph"
        if words & _THREADS and words & {"backward", "grad"}:
            return "it runs backward in threads of its own, but a device has one thread for that"
        if relies_on_shared_memory(self.file, test):
            return "an array may share its memory with a tensor, as only the CPU's can"
        return ""

    def _own_reason(self, test: Test) -> str:
        if reason := self._relies_on_the_cpu(test):
            return reason
        if self.keeps_cpu(test) and (reason := self.device_class_obstacle(test)):
            return reason
        reason = self.settings.reason_to_stay(test) or torchscript_obstacle(
            self.file, test, self.findings
        )
        has_blocker = any(self.findings[unit].blockers for unit in test.reach)
        return reason or ("" if has_blocker else self._reason_outside(test))

    def _case(self, test: Test) -> Case:
        case = Case(test, test.reach, wanted=False)
        if covers(self.settings.moved, test) and self._is_cpu_test(test):
            found = [self._find(unit) for unit in test.reach]
            case.wanted = any(each.has(Role.USE) for each in found)
            case.reason = self._own_reason(test) if case.wanted else ""
        return case

    def stage(self) -> Stage:
        cases = [self._case(test) for test in self.outline.tests]
        self.findings = {u: f for u, f in self.findings.items() if f.edits or f.blockers}
        for case in cases:
            case.units = [unit for unit in case.units if unit in self.findings]
        # Whatever another file imports, or makes a device for on import, cannot move alone.
        held = {
            unit: f"another file imports {name}"
            for unit in self.findings
            if (name := self._global_name(unit)) in self.settings.exported
            and not self._is_of_tests(unit)
        }
        inner = staying_cases(self.outline.inner_tests, self.findings)
        verdict = judge([*cases, *inner], self.findings, held)
        return Stage(self.findings, verdict, [case for case in cases if case.wanted])

    def uses_what_moves(self, test: Test) -> bool:
        """Tells whether the test uses something that moves: a fixture's tensors, or a module with some."""
        units = self.outline.reach([test.function], test.owner)
        read = {name for unit in units for name in unit.own_attributes}
        for unit in test.reach:
            assigned = self.file.scopes.names_in(unit.node).assigned_attributes
            if any(each.attr in read for each in assigned):
                units += self.outline.reach([unit], test.owner)
        edits = (e for unit in units if unit in self.findings for e in self.findings[unit].edits)
        made = [getattr(edit.node, "func", None) for edit in edits if edit.role == Role.USE]
        words = (word for unit in units for word in (*unit.names, *unit.attributes))
        is_torchs = any(self.file.qualified(each).startswith("torch.") for each in made)
        return is_torchs or (bool(made) and any(map(_HOLDS_TENSORS.fullmatch, words)))

    def _global_name(self, unit: Unit) -> str:
        if isinstance(unit.node, ast.Assign) and not unit.owner:
            return dotted(unit.node.targets[0])
        return unit.name.partition(".")[0]

    def _is_of_tests(self, unit: Unit) -> bool:
        return bool(unit.owner and unit.owner.tests)
