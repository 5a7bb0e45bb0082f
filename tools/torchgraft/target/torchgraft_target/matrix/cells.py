"""Tries one cell of a matrix: an entry of OpInfo in one dtype."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import torch

from ..device import Device
from ..errors import DeviceFailed
from ..messages import (
    ANY_INPUT,
    EXAMINING,
    EXPLAINING,
    SAMPLES,
    SCRIPTING,
    SOME_INPUTS,
    CellPlan,
    CellReport,
    CellSettings,
    Finding,
    OpFault,
    Report,
    Trying,
)
from ..ops.call_words import call_in_words
from ..ops.calls import Operand, dtype_name
from ..ops.judge import Answer, Flaw
from ..ops.judge.inputs import rebuilt
from ..ops.placement import may_mix
from ..ops.triggers.finding import Trigger, contrast
from ..ops.variants.streams import in_turn
from ..ops.varying.editing import elements
from ..ops.varying.overloads import family_named, overloads_of
from .checking import Check, has_dtypes, without_views
from .explaining import Failure, Fault, find_fault, narrowed, trigger_of_blames, with_dtype
from .guarding import within_bounds
from .inputs import CellInputs, Input

# Examines an attempt as triage does, with the ops that may crash on the CPU, and returns the finding.
Examine = Callable[[Callable[[], Report], list[str]], Finding]

# These five are for each unit of effort.
_SECONDS = 60  # after which a cell tries no further input
_FAMILY_SECONDS = 3  # of the processor, after which a family of variants gives no more
_COMPILATIONS = 50  # of variants, on a device that compiles each new shape
_MOST_FAULTS = 5
_MOST_WRONG = 24  # inputs with wrong values, each of which the judge takes long to be sure of
_MOST_HARMLESS = 12  # failures that are examined in vain
_HOPELESS = 16  # if so many inputs fail before one passes, the rest would tell nothing
_AT_ONCE = 4  # inputs of one family
_LARGEST_KEPT = 1 << 14  # elements of an input that passed


def _program(each: Input) -> str:
    """Returns what a device that compiles would take as the key of its kernel."""
    shapes = rebuilt(
        each.call.arguments,
        lambda v: (
            (v.values.shape, v.values.dtype, v.requires_grad) if isinstance(v, Operand) else v
        ),
    )
    return f"{each.call.op.name} {each.call.op.overload} {shapes}"


def _is_harmless(failure: Failure, finding: Finding) -> bool:
    """Returns whether a difference is no fault, given that no op is blamed for it."""
    flaw = failure.verdict.flaw
    if flaw is Flaw.RAISED:
        return finding.mixes_devices  # the op wants some argument on the CPU
    return flaw is None or (flaw is Flaw.VALUES and finding.may_differ)


def _is_torchs_choice(blame: OpFault, device: Device) -> bool:
    """Returns whether torch's own code skips a check, as `quantile` does so as not to wait."""
    ops = overloads_of(blame.op) if blame.op and blame.flaw == "not_raised" else ()
    return bool(ops) and all(op.is_composite and not op.is_replaced_by(device.type) for op in ops)


@dataclass
class CellTrial:
    entry: Any
    dtype: torch.dtype
    options: CellSettings
    plan: CellPlan
    examine: Examine
    announce: Callable[[Trying], None]
    probes: bool
    device: Device = field(default_factory=Device.current)
    errors: list[str] = field(default_factory=list)  # ours, which left something uncompared
    gaps: list[str] = field(default_factory=list)  # what the CPU or the judge could not give
    tried: int = 0
    left_out: int = 0
    called: set[str] = field(default_factory=set)  # overloads
    _programs: set[str] = field(default_factory=set)
    _spent: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by family
    _compiled_samples: int = 0
    _passed: list[Input] = field(default_factory=list)
    _failed: int = 0
    _unknown: str = ""  # why the judge could not compare some input

    def _affords(self, family: str, each: Input) -> bool:
        if not self.device.speed.compiles or (program := _program(each)) in self._programs:
            return True
        if family == SAMPLES:
            self._compiled_samples += 1
        elif len(self._programs) - self._compiled_samples >= _COMPILATIONS * self.options.effort:
            return False
        self._programs.add(program)
        return True

    def _prepared(self, family: str, each: Input) -> Check | None:
        """Computes an input on the CPU. None if that refuses it, or it cannot be made on the device."""
        if not self.device.has_strides:
            plain = without_views(each.call)
            if family != SAMPLES and (plain is not each.call or each.gradient_layout):
                return None
            each = replace(each, call=plain)
        if family != SAMPLES and not has_dtypes(self.device, each.call, self.dtype):
            return None
        if not (check := Check.of(each)).is_valid:
            return None
        if check.gap and family == SAMPLES:
            self.gaps.append(
                f"the CPU gave no gradients for {call_in_words(each.call)}: {check.gap}"
            )
        if not self._affords(family, each):
            self.left_out += 1
            return None
        return check

    def _batches(
        self, family: str, inputs: Iterator[Input]
    ) -> Iterator[list[tuple[Trying, Check]]]:
        numbered = enumerate(inputs)
        while family == SAMPLES or self._spent[family] < _FAMILY_SECONDS * self.options.effort:
            self.announce(Trying(family))
            with within_bounds():
                made = [(n, self._prepared(family, each)) for n, each in islice(numbered, _AT_ONCE)]
            if not made:
                return
            yield [(Trying(family, number), check) for number, check in made if check]

    def _checks(self, inputs: CellInputs) -> Iterator[tuple[Trying, Check]]:
        """Yields the valid inputs: the samples, and then some of each family in turn."""
        if self.dtype not in self.entry.supported_dtypes("cpu"):
            return
        self.announce(Trying(SAMPLES))
        samples, *others = (
            self._batches(family, iter(each))
            for family, each in inputs.by_family().items()
            if family not in self.plan.left_out
        )
        # On a slow device, the variants must not wait for hundreds of samples.
        first = islice(samples, 4)
        yield from chain.from_iterable(chain(first, in_turn([samples, samples, samples, *others])))

    def _check_device(self, step: Trying, each: Input) -> None:
        if self.probes and (problem := self.device.probe()):
            if each.must_raise:  # that is how CUDA refuses a bad index, and no crash
                self.announce(Trying(step.step))
            raise DeviceFailed(problem)

    def _failure(self, step: Trying, check: Check) -> Failure | None:
        each = check.input
        self.announce(replace(step, tried=self.tried))
        is_first = not self.tried and check.reference.is_random
        verdict = check.on(self.device, draws=is_first)
        if verdict.flaw is Flaw.RAISED or each.must_raise or verdict.answer is Answer.UNKNOWN:
            self._check_device(step, each)
        if verdict.answer is Answer.UNKNOWN:
            self._unknown = verdict.why
            if verdict.is_own_error:
                self.errors.append(verdict.why)
            self.left_out += 1
            return None
        is_refused = verdict.flaw is Flaw.RAISED and not may_mix(each.call)
        if is_refused and any(not tensor.dim() for tensor in check.on_cpu):
            return None  # only some ops take a number from the CPU
        if verdict.is_wrong and step.step != SAMPLES and check.is_undone_by_layout():
            return None
        self.tried += 1
        if each.call.op.overload:
            self.called.add(f"{each.call.op.name}.{each.call.op.overload}")
        is_bad = verdict.is_wrong or verdict.left_on_cpu
        self._failed += is_bad
        if not (is_bad or each.must_raise) and elements(each.call) <= _LARGEST_KEPT:
            self._passed.append(each)
        if is_bad and check.backward:  # a wrong result makes a wrong gradient
            forward = Check.of(each, backward=False).on(self.device, draws=is_first)
            if forward.is_wrong or forward.left_on_cpu:
                return Failure(each, forward, in_backward=False)
        return Failure(each, verdict, check.backward) if is_bad else None

    def _failures(self, inputs: CellInputs) -> list[Failure]:
        failures: list[Failure] = []
        effort = max(self.options.effort, 1)
        deadline = time.monotonic() + _SECONDS * effort
        for step, check in self._checks(inputs):
            is_spent = self._spent[step.step] > _FAMILY_SECONDS * effort and step.step != SAMPLES
            if is_spent or time.monotonic() > deadline:
                self.left_out += 1
                continue
            start = time.process_time()
            failure = self._failure(step, check)
            self._spent[step.step] += time.process_time() - start
            if failure:
                failures.append(failure)
                if sum(each.verdict.is_wrong for each in failures) == self.tried == _HOPELESS:
                    break
                if (
                    sum(each.verdict.flaw is Flaw.VALUES for each in failures)
                    >= _MOST_WRONG * effort
                ):
                    break
        return failures

    def _examined(self, each: Input, backward: bool = True) -> Finding:
        if EXAMINING in self.plan.left_out:
            return Finding()
        self.announce(Trying(EXAMINING))
        check = Check.of(each, backward)

        def attempt() -> Report:
            verdict = check.on(self.device, draws=check.reference.is_random)
            is_bad = verdict.is_wrong or verdict.left_on_cpu
            return Report("failed", verdict.why) if is_bad else Report("passed")

        crashed = self.plan.died_in
        # A lazy device runs an op only when its result is fetched, and dies in that copy.
        if self.plan.fatal and set(crashed) <= {"_to_copy", "copy_", "to"}:
            crashed = Check.of(each, backward=False).ops() or crashed
        finding = self.examine(attempt, crashed)
        self.errors.extend(finding.errors)
        return finding

    def _fault(self, failure: Failure) -> Fault | None:
        """Returns the fault behind a failure, or None if it is harmless."""
        finding = self._examined(failure.input, failure.in_backward)
        if not finding.blames and _is_harmless(failure, finding):
            return None
        if finding.blames and all(_is_torchs_choice(b, self.device) for b in finding.blames):
            return None
        if not finding.blames and failure.is_left_open(self.device):
            self.tried, self.left_out = self.tried - 1, self.left_out + 1
            return None
        if EXPLAINING in self.plan.left_out:
            trigger = trigger_of_blames(failure.input.call, finding.blames)
            return Fault(failure, finding.blames, trigger)
        self.announce(Trying(EXPLAINING))
        fault = find_fault(failure, finding.blames, self.device, bool(self._passed))
        fault = with_dtype(fault, self.device)
        return replace(
            fault, blames=[self._scoped(b, fault.trigger, finding) for b in fault.blames]
        )

    def _mostly_works(self, op: str, dtypes: list[str]) -> bool:
        """Returns whether most of the inputs that reach the op in such a dtype have passed."""
        if dtypes and dtype_name(self.dtype) not in dtypes:
            return False
        reaching = (e for e in self._passed if e.call.op.name == op or op in Check.of(e).ops())
        return len(list(islice(reaching, self._failed + 1))) > self._failed

    def _scoped(self, blame: OpFault, trigger: Trigger, finding: Finding) -> OpFault:
        """Returns the blame so that it says no more than the inputs have shown."""
        if blame.traits or not blame.op:
            return blame
        if finding.errors and not blame.reproduction:  # it may need this process's earlier calls
            return replace(blame, is_rare=True)
        is_unsearched = SCRIPTING in self.plan.left_out and bool(self._passed)
        is_narrow = is_unsearched or self._mostly_works(blame.op, blame.dtypes)
        return narrowed(blame, trigger) if is_narrow else blame

    def _faults(self, failures: list[Failure]) -> tuple[list[Fault], int]:
        """Returns the distinct faults, and how many inputs fail of them."""
        faults: list[Fault] = []
        failed = harmless = examined = 0
        # A missing check comes last, and must not hide a wrong result.
        failures = sorted(failures, key=lambda each: each.input.must_raise)
        while failures and harmless < _MOST_HARMLESS:
            if examined == _MOST_FAULTS * max(self.options.effort, 1):
                return faults, failed + len(failures)
            first, *rest = failures
            if fault := self._fault(first):
                # Another overload names its arguments otherwise, so its fault may look new.
                if not (fault.causes and any(fault.causes == each.causes for each in faults)):
                    faults.append(fault)
                examined += 1
                failures = [each for each in rest if not fault.explains(each)]
                failed += 1 + len(rest) - len(failures)
            elif first.verdict.flaw is Flaw.VALUES:
                failures, harmless = rest, harmless + 1
            else:
                failures = [each for each in rest if not first.is_like(each.verdict)]
                self.tried -= (1 + len(rest) - len(failures)) * first.verdict.is_wrong
        self.tried, self.left_out = self.tried - len(failures), self.left_out + len(failures)
        return faults, failed

    def _report(self, inputs: CellInputs) -> CellReport:
        faults, failed = self._faults(self._failures(inputs))
        self.errors += inputs.errors
        if faults:
            main = max(faults, key=lambda f: (not f.failure.input.must_raise, f.status == "wrong"))
            ordered = [main, *(each for each in faults if each is not main)]
            blames = {
                (b.op, b.kind, *b.traits): b for each in reversed(ordered) for b in each.blames
            }
            return CellReport(
                main.status,
                failed=failed,
                message=main.failure.message,
                sample=call_in_words(main.trigger.call),
                trigger="; or ".join(dict.fromkeys(each.words for each in ordered)),
                in_backward=main.failure.in_backward,
                blames=sorted(blames.values(), key=lambda each: each not in main.blames),
            )
        if unchecked := [*self.errors, *self.gaps]:
            return CellReport("untested", message=unchecked[0])
        if not self.tried:
            return CellReport(
                "untested", message=self._unknown or "the CPU can compute no sample of it"
            )
        return CellReport("ok")

    def _crash(self, inputs: CellInputs, fatal: Trying) -> CellReport:
        """Finds the call that crashed. Its ops run on the CPU, and are tried in other processes."""
        self._failed = 1
        for step, check in self._checks(inputs):
            if (step.step, step.number) == (fatal.step, fatal.number):
                call, self.tried = check.input.call, fatal.tried + 1
                finding = self._examined(check.input)
                if not (blames := finding.blames):
                    self._failure(step, check)  # if it kills again, the tool says so
                    break
                trigger = trigger_of_blames(call, blames)
                is_searched = any(
                    each.reproduction and each.reproduction.trigger for each in blames
                )
                if not (trigger.words or is_searched):
                    trigger = contrast(call, [each.call for each in self._passed])
                crash = CellReport(
                    "crash",
                    failed=1,
                    sample=call_in_words(call),
                    trigger=trigger.words or (SOME_INPUTS if fatal.tried else ANY_INPUT),
                    blames=[self._scoped(each, trigger, finding) for each in blames],
                )
                return self._with_valid_inputs(crash, inputs) if check.input.must_raise else crash
            self._passed.append(check.input)
        return CellReport("untested", message="it killed a worker, but not when it was tried again")

    def _with_valid_inputs(self, crash: CellReport, inputs: CellInputs) -> CellReport:
        """Adds the faults of valid inputs, which a crash on a wrong call must not hide."""
        self.plan = CellPlan([*self.plan.left_out, "mistakes", "error inputs"])
        self.tried, self._passed = 1, []
        rest = self._report(inputs)
        trigger = "; or ".join(filter(None, (crash.trigger, rest.trigger)))
        blames = [*crash.blames, *rest.blames]
        return replace(crash, failed=1 + rest.failed, trigger=trigger, blames=blames)

    def run(self) -> CellReport:
        inputs = CellInputs(self.entry, self.dtype, self.options)
        with self.device.full_precision():
            fatal = self.plan.fatal
            report = self._crash(inputs, fatal) if fatal else self._report(inputs)
        overloads = {f"{each.name}.{each.overload}" for each in family_named(inputs.name)}
        return replace(
            report,
            tried=self.tried,
            left_out=self.left_out,
            overloads=sorted(self.called),
            not_called=sorted(overloads - self.called) if self.tried else [],
            error=next(iter(self.errors), ""),
        )
