"""Moves a file's CPU tests to the device: models, inputs and expected values together."""

import ast
import re
from collections.abc import Sequence
from functools import cache

from torchgraft.adapt.freeing.freer import Freeing
from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.adapt.helpers.summary import Piece
from torchgraft.adapt.judging.cpu_signs import KNOWN_HELPERS
from torchgraft.adapt.judging.judgement import Case, judge, staying_cases
from torchgraft.adapt.judging.stage import LeftSite, Stage
from torchgraft.adapt.judging.torchscript import CANNOT_READ_NAMES, is_scripting
from torchgraft.adapt.moving.obstacles import obstacle_outside, reliance_on_the_cpu
from torchgraft.adapt.moving.scripted import unscriptable_edits
from torchgraft.adapt.settings.file_settings import covers
from torchgraft.adapt.sites.findings import Finder, Findings, RuleMatch, mentions
from torchgraft.adapt.sites.reasons import Reason, ReasonKind, kind_of
from torchgraft.adapt.sites.rule import Role, Rule, Site
from torchgraft.adapt.sites.spelling import NEUTRAL, device_of
from torchgraft.adapt.writing.device_classes import CLASSIFICATION, per_device_obstacle
from torchgraft.source.fixtures import FIXTURES
from torchgraft.source.syntax import callee_of, dotted, last_name
from torchgraft.source.tensors import MAKER_NAME
from torchgraft.source.units import Test, Unit
from torchgraft.upstream.shared_helpers import is_shared_helper

_KNOWS_DEVICES = re.compile(r"(?i)accelerator|device_type|^device$|^devices$|gpu")
_HOLDS_TENSORS = re.compile(
    rf"{MAKER_NAME.pattern}|Parameter|\w*(RNN|Cell|Attention|Transformer)\w*"
)
_NAMES_A_DEVICE = {"accelerator", "ACCELERATOR", "CPU", "MPS", "XPU"}  # as classifications do
_GIVES_A_DEVICE = re.compile(r"(?i)cpu|cuda|gpu|device")
_MAKING_RULES = ("move-factory", "move-module")
_HELPER_KNOWS = "code that it reaches names a device"
_is_known_helper = cache(KNOWN_HELPERS.fullmatch)


@cache
def _is_device_word(word: str, target_word: re.Pattern[str]) -> bool:
    return bool(_KNOWS_DEVICES.search(word) or target_word.search(word))


def _known_helpers(unit: Unit) -> set[str]:
    """Returns the names that need not be followed. What a set-up calls for its effect is one."""
    is_set_up = unit.name.rpartition(".")[2] in FIXTURES
    calls = (n.value for n in (unit.nodes if is_set_up else ()) if isinstance(n, ast.Expr))
    bare = (c for c in calls if isinstance(c, ast.Call) and not (c.args or c.keywords))
    return {*filter(_is_known_helper, unit.names), *(dotted(call.func) for call in bare)}


class Moving:
    """Finds where one file makes tensors and modules. `stage` decides which tests are moved."""

    def __init__(self, freeing: Freeing, rules: Sequence[Rule]) -> None:
        self.freeing, self.outline, self.settings = freeing, freeing.outline, freeing.settings
        self.file = freeing.file
        # Most files hold none of the words of a rule that has some.
        due = [each for each in rules if mentions(self.file.data, [each], ())]
        self.finder = Finder(self.file, due, self.settings.rules_off, ())
        self.findings: dict[Unit, Findings] = {}
        self.outside = OutsideReach(self.outline, freeing.index, _known_helpers)
        self._knowing: dict[Unit, bool] = {}
        self._reached_outside: dict[Test, list[Piece]] = {}
        named = self.settings.named
        self._named = {t.function for t in self.outline.tests if named and covers(named, t)}
        self._for_cuda = {case.test.function for case in freeing.cases if case.wanted}
        # A test that keeps its run on the CPU is given its device.
        self.spelling = NEUTRAL if self.settings.keeps_cpu else self.settings.spelling
        methods = {*self.file.vocabulary.target_types, device_of(self.spelling)}
        self._device_attributes = _NAMES_A_DEVICE | methods

    def _names_a_device(self, word: str) -> bool:
        return _is_device_word(word, self.file.vocabulary.target_word)

    def _knows_devices(self, unit: Unit) -> bool:
        if unit not in self._knowing:
            cuda = self.freeing.findings.get(unit)
            has_sites = bool(cuda and (cuda.edits or cuda.blockers or cuda.needs))
            words = (*unit.names, *unit.own_attributes)
            is_named = not unit.attributes.isdisjoint(self._device_attributes)
            self._knowing[unit] = has_sites or is_named or any(map(self._names_a_device, words))
        return self._knowing[unit]

    def _has_own_device(self, test: Test) -> bool:
        """Tells whether the test is given a device, asks for one, or names one itself."""
        gates = self.freeing.gates
        takes_device = any(self._names_a_device(each.arg) for each in test.node.args.args)
        gate_units = (gate.unit for gate in gates.over(test))
        around = [test.function, *gate_units, *gates.for_any_accelerator]
        return (
            takes_device or gates.is_device_generic(test) or any(map(self._knows_devices, around))
        )

    def _is_cpu_test(self, test: Test) -> bool:
        return not (
            any(map(self._knows_devices, test.reach))
            or self.freeing.outside.has_choosing_base(test.owner)
            or self._has_own_device(test)
        )

    def _is_followed(self, blocker: RuleMatch, unit: Unit) -> bool:
        """Tells whether the blocker is about code in another file that can be read and judged."""
        outside, node = self.outside, blocker.node
        if kind_of(blocker.reason) == ReasonKind.INHERITED:
            return any(last_name(node) in base.members for base in outside.bases(unit.owner))
        is_elsewhere = kind_of(blocker.reason) == ReasonKind.DEFINED_ELSEWHERE
        return is_elsewhere and bool(outside.find(dotted(callee_of(node))))

    def _find(self, unit: Unit) -> Findings:
        if unit not in self.findings:
            # A moved test still runs on the CPU if there is no accelerator, so `drop_gates` is off.
            settings = self.settings
            site = Site(
                self.file,
                unit,
                settings.version,
                needs_device=False,
                backend=settings.asked_backend or settings.backend,
                spelling=self.spelling,
                is_named=unit in self._named,
            )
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

    def _is_template(self, test: Test) -> bool:
        """Tells whether other code makes tests of the test's class, and may give them a device.

        A test case that runs as it is, and is only copied with other settings, is no template.
        """
        if not test.owner or self.freeing.gates.generated.isdisjoint(test.classes):
            return False
        users = (u for c in test.classes for u in self.outline.readers.get(c.node.name, ()))
        texts = (self.file.text(unit.node) for unit in users if unit.runs_on_import)
        return self.outline.is_plain(test.owner) or any(map(_GIVES_A_DEVICE.search, texts))

    def _pieces(self, test: Test) -> list[Piece]:
        if test not in self._reached_outside:
            self._reached_outside[test] = self.outside.of(test).pieces
        return self._reached_outside[test]

    def _unscriptable(self, test: Test) -> list[RuleMatch]:
        # torch's helpers for the JIT script code of their own. A test file's script the test's.
        pieces = (each for each in self._pieces(test) if not is_shared_helper(each.path))
        users: list[Unit | Piece] = [*test.reach, *pieces]
        if not any(is_scripting(each.attributes) or is_scripting(each.names) for each in users):
            return []
        return unscriptable_edits(self.file, test, self.findings)

    def _doubt(self, test: Test) -> str:
        """Says why reading is unsure that the test can move, or returns nothing."""
        file, findings = self.file, self.findings
        if self._is_template(test):
            return "its class is a template for tests that are made elsewhere"
        blockers = (each.reason for unit in test.reach for each in findings[unit].blockers)
        return (
            next(blockers, "")
            or (CANNOT_READ_NAMES if self._unscriptable(test) else "")
            or reliance_on_the_cpu(file, test, findings)
            or obstacle_outside(file, test, self._pieces(test), self.outside)
        )

    def _veto(self, test: Test) -> str:
        """Says why the test stays even if the user names it."""
        if reason := self.settings.veto(test):
            return reason
        obstacle = self.device_class_obstacle(test) if self.keeps_cpu(test) else ""
        return Reason(ReasonKind.UNMOVABLE, obstacle) if obstacle else ""

    def _has_use(self, test: Test) -> bool:
        found = [self._find(unit) for unit in test.reach]
        return any(each.has(Role.USE) for each in found)

    def _makes_tensors(self, test: Test) -> bool:
        blockers = (each for unit in test.reach for each in self._find(unit).blockers)
        return self._has_use(test) or any(each.rule in _MAKING_RULES for each in blockers)

    def _case(self, test: Test) -> Case:
        case = Case(test, test.reach, wanted=False)
        if (
            covers(self.settings.moved, test)
            and self._is_cpu_test(test)
            and self._makes_tensors(test)
        ):
            case.wanted = True
            case.reason = (
                self._veto(test) or self.settings.reason_to_stay(test) or self._doubt(test)
            )
        return case

    def _may_come_along(self, test: Test) -> bool:
        return self._is_cpu_test(test) and self._has_use(test) and not self._veto(test)

    def _companions(self, named: Case, cases: Sequence[Case]) -> list[Case]:
        """Returns the tests that must move with a named one, as they share what makes its tensors.

        If one of them cannot, none does, and the shared code stays.
        """
        group, shared = {named: None}, set[Unit]()
        while due := {
            unit
            for case in group
            for unit in self._used_units(case.test)
            if unit not in shared and self._find(unit).needed_edits()
        }:
            shared |= due
            for case in (c for c in cases if c not in group and not due.isdisjoint(c.units)):
                if not self._may_come_along(case.test):
                    return []
                group[case] = None
        return list(group)[1:]

    def _insist(self, named: Case, cases: Sequence[Case]) -> None:
        """Moves a test that the user named, and notes why reading alone would have left it."""
        test = named.test
        if test.function in self._for_cuda:
            return
        named.wanted = True
        if self._has_own_device(test):
            named.reason = Reason(ReasonKind.NEEDLESS, "it chooses its devices itself")
        elif not self._has_use(test):
            named.reason = Reason(ReasonKind.UNMOVABLE, "no rule sees where it makes a tensor")
        elif reason := self._veto(test):
            named.reason = reason
        else:
            named.is_insisted, named.reason = True, ""
            named.doubt = self._doubt(test) or ("" if self._is_cpu_test(test) else _HELPER_KNOWS)
            # These would fail for certain, and the rest of the test may do without them.
            own, stuck = self.findings[test.function], self._unscriptable(test)
            own.edits = [edit for edit in own.edits if edit not in stuck]
            if not self._has_use(test):
                named.reason = Reason(ReasonKind.UNMOVABLE, CANNOT_READ_NAMES)
                return
            for case in (c for c in self._companions(named, cases) if not c.rewritten):
                case.wanted, case.is_insisted, case.reason = True, True, ""
                case.doubt = self._doubt(case.test) or f"it came along with {test.function.name}"

    def _inner_tests(self) -> list[Test]:
        """Returns the tests of inner classes, and the methods of their heirs that those may call."""
        every = self.outline.inner_tests
        statements = (each.function for each in every if each.function.runs_on_import)
        called = {name for unit in statements for name in unit.attributes}.union(FIXTURES)
        return [
            each
            for each in every
            if each.function.runs_on_import or each.function.name.rpartition(".")[2] in called
        ]

    def stage(self) -> Stage:
        cases = [self._case(test) for test in self.outline.tests]
        for case in cases if self._named else ():
            if covers(self.settings.named, case.test):
                self._insist(case, cases)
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
        inner = staying_cases(self._inner_tests(), self.findings)
        verdict = judge([*cases, *inner], self.findings, held)
        return Stage(self.findings, verdict, [case for case in cases if case.wanted])

    def left(self, stage: Stage) -> list[LeftSite]:
        """Returns a site for each test that is not moved."""
        reasons = {case.test.function: case.reason for case in stage.cases if case.reason}
        return [
            LeftSite(self.file.line_of(unit.node), unit.name, Reason(ReasonKind.NOT_MOVED, reason))
            for unit, reason in reasons.items()
        ]

    def _used_units(self, test: Test) -> list[Unit]:
        """Returns what the test reaches, without the set-ups whose attributes it never reads."""
        units = self.outline.reach([test.function], test.owner)
        read = {name for unit in units for name in unit.own_attributes}
        for unit in test.reach:
            assigned = self.file.scopes.names_in(unit.node).assigned_attributes
            if any(each.attr in read for each in assigned):
                units += self.outline.reach([unit], test.owner)
        return units

    def uses_what_moves(self, test: Test) -> bool:
        """Tells whether the test uses something that moves: a fixture's tensors, or a module with some."""
        if test.function in self._named:
            return True
        units = self._used_units(test)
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
