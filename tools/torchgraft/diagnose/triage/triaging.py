"""`triage`: finds the cause of each failure of a run."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from torchgraft.backends.profile import load_profile
from torchgraft.diagnose.triage.groups import FailureGroups
from torchgraft.diagnose.triage.options import TriageOptions
from torchgraft.diagnose.triage.output import root_causes, write_triage
from torchgraft.diagnose.triage.reruns import Comparing, OutOfTime, run_again
from torchgraft.diagnose.triage.script import triage_script
from torchgraft.diagnose.triage.unblamed import TIME_FACTOR, OnTheCpu, WithMoreTime
from torchgraft.diagnose.triage.verdicts import FailureVerdict, KnownVerdicts
from torchgraft.errors import TorchgraftError
from torchgraft.listener import Progress
from torchgraft.report.causes import without_particulars
from torchgraft.report.fingerprint import differing, named
from torchgraft.report.history.judging import keep_causes
from torchgraft.report.html import HTML_NAME
from torchgraft.report.ids import canonical
from torchgraft.report.json_text import json_lines
from torchgraft.report.recorded_ops import ops_file, read_ops
from torchgraft.report.render import render_run, write_pieces
from torchgraft.report.results import FAILURES, FALLBACK, Outcome, Result, Run
from torchgraft.report.shards import load_run, parse_shard, results_files
from torchgraft.report.triage import TRIAGE_FOLDER, TRIAGE_NAME, CauseKey, NoBlame, Triage
from torchgraft.run import sharding
from torchgraft.run.fingerprint import run_fingerprint
from torchgraft.run.repeating import recipe_request, stored_recipe
from torchgraft.run.request import RunRequest
from torchgraft.simulator.launch import Simulation
from torchgraft.upstream.builds import TORCH, VENDOR
from torchgraft.upstream.target import find_python
from torchgraft.workspace.context import Context
from torchgraft.workspace.locking import locked

__all__ = ["TriageOptions", "triage", "triage_run"]

_WORTH_ANOTHER_RUN = (
    NoBlame.UNPROVEN,
    NoBlame.NO_DIFFERENCE,
    NoBlame.NOT_COMPARED,
    NoBlame.NOT_EXAMINABLE,
)
_ERRORS_SHOWN = 10
_BUILD = (TORCH, VENDOR)


def _share(failures: list[Result], shard: str, device_type: str) -> list[Result]:
    weights: dict[str, float] = {}
    for failure in failures:
        weights[failure.path] = weights.get(failure.path, 1.0) + failure.seconds
    shares = sharding.plan_shard(weights, *parse_shard(shard))[0]
    return [
        failure
        for failure in failures
        if failure.path in shares
        and shares[failure.path].holds(canonical(failure.test_id.name, device_type))
    ]


def _without_examination(failure: Result, device_type: str) -> FailureVerdict | None:
    if device_type == "cpu":
        return FailureVerdict(reason=NoBlame.FAILS_ON_CPU, tried_on_cpu=True)
    if failure.category == FALLBACK:
        return FailureVerdict(reason=NoBlame.FELL_BACK, suspects=failure.fell_back)
    if failure.simulator_limit:
        return FailureVerdict(reason=NoBlame.SIMULATOR_LIMIT)
    hangs_outside_ops = failure.outcome == Outcome.TIMEOUT and not failure.op
    if failure.test_id.is_whole_file or hangs_outside_ops:
        return FailureVerdict(reason=NoBlame.NOT_EXAMINABLE)
    return None


class _TriageRun:
    def __init__(self, results: Path, options: TriageOptions, run: Run, folder: Path) -> None:
        self.results, self.options, self.run = results, options, run
        self.device_type = run.setting.device_type or run.setting.backend
        failures = [test for test in run.tests if test.outcome in FAILURES]
        self.failures = (
            _share(failures, options.shard, self.device_type) if options.shard else failures
        )
        self.known = KnownVerdicts(folder, run.fingerprint, options.shard, not options.again)
        recorded = (read_ops(ops_file(path)) for path in results_files([results]))
        by_id = {failure.id: failure for failure in failures}
        pairs = chain.from_iterable(recorded) if failures else ()
        self.calls = {test: frozenset(calls) for test, calls in pairs if test in by_id}
        self.groups = FailureGroups(by_id, self.calls, options.examine_all)
        self.with_script: set[CauseKey] = set()
        self.examined: set[str] = set()
        for failure in failures:
            known = self.known.verdicts.get(failure.id)
            if verdict := known or _without_examination(failure, self.device_type):
                self.known.verdicts[failure.id] = verdict
                self._learn(failure, verdict)

    def _learn(self, failure: Result, verdict: FailureVerdict) -> None:
        self.groups.add(failure.id, verdict)
        self.with_script.update(blame.key for blame in verdict.blames if blame.reproduction)
        was_run = verdict.tried_on_cpu or not _without_examination(failure, self.device_type)
        if was_run and verdict.compared:
            self.examined.add(failure.id)

    def _run_request(self) -> RunRequest:
        options, recipe = self.options, stored_recipe(self.results)
        recipe = replace(
            recipe,
            tree=options.tree.absolute() if options.tree else recipe.tree,
            python=(options.python and str(find_python(options.python))) or recipe.python,
            jobs=options.jobs or recipe.jobs,
            timeout=options.timeout or recipe.timeout,
            executor=options.executor or recipe.executor,
            keyword="",
        )
        again = recipe_request(recipe)
        then, now = self.run.setting.fingerprint, run_fingerprint(again)
        if changed := [part for part in differing(then, now) if part in _BUILD]:
            raise TorchgraftError(
                f"{self.results}: {named(changed, then, now)} changed after that run, so its "
                "failures cannot be examined. Run the tests again first."
            )
        return again

    def _unblamed(self, is_tried: Callable[[FailureVerdict], bool]) -> list[Result]:
        verdicts = self.known.verdicts
        return [
            failure
            for failure in self.failures
            if (verdict := verdicts.get(failure.id))
            and verdict.reason in _WORTH_ANOTHER_RUN
            and not is_tried(verdict)
        ]

    def _for_the_cpu(self) -> list[Result]:
        return self._unblamed(lambda verdict: verdict.tried_on_cpu)

    def _for_more_time(self) -> list[Result]:
        untried = self._unblamed(lambda verdict: verdict.tried_longer)
        return [failure for failure in untried if failure.outcome == Outcome.TIMEOUT]

    def _sent_no_op(self, failure: Result) -> bool:
        if failure.used_device is not None:
            return not failure.used_device
        calls = self.calls
        return bool(calls) and not calls.get(failure.id) and not failure.in_subprocess

    def rerun(self, deadline: float, progress: Progress | None) -> str:
        """Returns why it stopped early, if it did."""
        is_examined = all(self.groups.verdict(each.id) for each in self.failures)
        if is_examined and not self._for_the_cpu() and not self._for_more_time():
            return ""
        by_id = {failure.id: failure for failure in self.failures}

        def conclude(test: str, verdict: FailureVerdict) -> None:
            self.known.add(test, verdict)
            self._learn(by_id[test], verdict)

        request = self._run_request()
        comparing = Comparing(
            self.failures, conclude, self.groups, self.device_type, lambda: list(self.with_script)
        )
        on_cpu = replace(request, profile=load_profile("cpu"), **vars(Simulation()))
        longer = replace(request, timeout=TIME_FACTOR * request.timeout)
        verdicts = self.known.verdicts
        try:
            stopped = run_again(comparing, request, deadline, progress)
            if not stopped:
                tests = self._for_the_cpu()
                rerun = OnTheCpu(tests, conclude, verdicts, self.device_type, self._sent_no_op)
                stopped = run_again(rerun, on_cpu, deadline, progress)
            if not stopped:
                slow = WithMoreTime(self._for_more_time(), conclude, verdicts)
                stopped = run_again(slow, longer, deadline, progress)
        except OutOfTime:
            return "its time was up"
        return str(stopped or "")

    def verdicts(self) -> dict[str, FailureVerdict]:
        unexamined = FailureVerdict(reason=NoBlame.NOT_EXAMINED)
        return {each.id: self.groups.verdict(each.id) or unexamined for each in self.failures}

    def warnings(self) -> tuple[str, ...]:
        """Returns each error that triage met, with the first test in which it did."""
        errors: dict[str, str] = {}
        for failure in self.failures:
            verdict = self.known.verdicts.get(failure.id, FailureVerdict())
            for error in verdict.errors:
                # One error may keep every op from being compared.
                because = error.rpartition("could not compare, because")[2]
                errors.setdefault(without_particulars(because), f"In {failure.id}, {error}")
        shown, more = list(errors.values())[:_ERRORS_SHOWN], len(errors) - _ERRORS_SHOWN
        return (*shown, *([f"The verdicts*.jsonl files have {more:,} more errors."] * (more > 0)))


def triage_run(results: Path, options: TriageOptions, progress: Progress | None = None) -> Triage:
    """Writes `triage.json`, a report, and a script and a bug report for each cause.

    It goes on from where an earlier triage of the same run stopped. After Ctrl-C, or when its time
    is up, it returns what it has found, and says that this is incomplete.
    """
    start = time.monotonic()
    run = load_run([results])
    beside = results_files([results])[0].absolute().parent / TRIAGE_FOLDER
    folder = options.out.absolute() if options.out else beside
    with locked(folder / f"shard {options.shard}"):
        triaging = _TriageRun(results, options, run, folder)
        stopped = triaging.rerun(start + (options.seconds or math.inf), progress)
        verdicts = triaging.verdicts()
        triage = Triage(
            run=run.fingerprint,
            causes=root_causes(verdicts, triaging.examined),
            failures=len(verdicts),
            examined=len(triaging.examined & verdicts.keys()),
            seconds=round(time.monotonic() - start, 3),
            backend=run.setting.backend,
            simulated=run.setting.simulated,
            shard=options.shard,
            incomplete=f"{stopped}; `torchgraft triage` goes on with it" if stopped else "",
            warnings=triaging.warnings(),
            results=str(results.absolute()),
        )
        triage = write_triage(triage, run.setting, folder, options.lang)
        if not options.shard:
            write_pieces(folder / HTML_NAME, render_run(replace(run, triage=triage), "html"))
    if folder != beside and not options.shard:
        with contextlib.suppress(OSError):  # `report` looks there, but the results may be read-only
            write_pieces(beside / TRIAGE_NAME, json_lines(triage.as_json()))
    if not options.shard:
        keep_causes(replace(run, triage=triage), beside.parent)
    return triage


def triage(options: TriageOptions, context: Context) -> Triage:
    options.check()
    if options.script:
        return triage_script(options.script, options, context)
    results = options.results or context.release(options.release, "a results file").build
    with context.listener.testing() as progress:
        return triage_run(results, options, progress)
