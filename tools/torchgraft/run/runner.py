"""Runs the tests of a tree, and stores their results."""

import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from datetime import UTC, datetime

from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.listener import Progress
from torchgraft.report.begun_run import BegunRun, journal_of
from torchgraft.report.fingerprint import whole_fingerprint
from torchgraft.report.recorded_ops import OpsWriter, ops_file, read_ops
from torchgraft.report.results import BadDevice, Outcome, Result, Run, Setting
from torchgraft.report.shards import parse_shard
from torchgraft.report.storing import write_results
from torchgraft.report.summary import bad_device_line
from torchgraft.run import executors, sharding
from torchgraft.run.accounting.accountant import Accountant
from torchgraft.run.controller import Controller, EventListener, News, Stop
from torchgraft.run.dependencies import Dependencies
from torchgraft.run.earlier_runs import RunPlacement, place_run
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.expectations import Expectations, listed_files, unmatched_paths
from torchgraft.run.import_effects import ImportSurvey
from torchgraft.run.ledger import RunLedger
from torchgraft.run.limits.judging import LimitJudge
from torchgraft.run.limits.on_slot import holding_on
from torchgraft.run.limits.reading import LimitSet, read_limits
from torchgraft.run.narrowing import Narrowing, Recheck, device_only
from torchgraft.run.native import build_interceptor
from torchgraft.run.request import RunRequest
from torchgraft.run.scheduler import FileTask, Sampling, Scheduler
from torchgraft.run.selection import choose_files, test_files
from torchgraft.run.slot import SlotSpec
from torchgraft.simulator.launch import backend_variables
from torchgraft.target.torchgraft_target.messages import Device, Report
from torchgraft.workspace.locking import locked
from torchgraft.workspace.machine import cores

_SECONDS_WORTH_SPLITTING = 10


def file_task(request: RunRequest, survey: ImportSurvey, path: str, weight: float) -> FileTask:
    return FileTask(
        path,
        weight,
        fresh=survey.needs_fresh_process(path, request.profile.vendor_import),
        ranks=survey.starts_ranks(path),
        names_port=survey.names_port(path),
    )


def slot_spec(request: RunRequest, compares_ops: bool) -> SlotSpec:
    return SlotSpec(
        python=request.target.python,
        tree=request.tree.absolute(),
        profile=request.profile,
        simulation=request.simulation,
        timeout=request.timeout,
        memory_bytes=int(request.memory_gb * 2**30) if request.memory_gb else None,
        keyword=request.keyword,
        hw_classification=request.hw_classification,
        watch=request.watch,
        records_ops=request.records_ops,
        compares_ops=compares_ops,
        confinement=request.confinement,
    )


def preloader_for(
    request: RunRequest, tasks: list[FileTask], survey: ImportSurvey
) -> executors.Preloader:
    forked = [task.path for task in tasks if not task.fresh]
    if request.profile.fork_safe:
        return lambda slots: survey.worth_preloading(forked, slots)
    may_fork = request.profile.fork_before_start
    return lambda slots: survey.worth_preloading_before_start(forked, slots) if may_fork else ()


def open_slots(
    request: RunRequest, spec: SlotSpec, tasks: list[FileTask], preloader: executors.Preloader
) -> AbstractContextManager[executors.SlotMakers]:
    if request.executor == "ray":
        from torchgraft.run.ray_cluster import ray_slots

        # Ranks need every card of a node, so all are reserved, however few jobs run at a time.
        needs_all = request.profile.is_hardware and any(task.ranks for task in tasks)
        return ray_slots(spec, None if needs_all else request.jobs, preloader)
    # Built before any thread waits for it, so that a missing compiler is reported once.
    backend_variables(request.target, request.profile, request.simulation, check=False)
    if spec.compares_ops:
        build_interceptor(request.target)
    jobs = request.jobs
    if not request.profile.is_hardware:
        has_long_file = any(task.weight > _SECONDS_WORTH_SPLITTING for task in tasks)
        jobs = jobs or (cores() if has_long_file else max(1, min(cores(), len(tasks))))
    return executors.local_slots(spec, jobs, preloader)


def no_test_ran_error(
    stopped: Stop | None, bad_devices: list[BadDevice], device_type: str
) -> BaseException:
    if stopped is Stop.INTERRUPTED:
        return KeyboardInterrupt()
    lines = (bad_device_line(bad, device_type) for bad in bad_devices)
    return TorchgraftError("\n".join([f"No test was run: {stopped}.", *lines]))


def _limits_of(request: RunRequest) -> LimitSet:
    found = read_limits(() if request.recheck else request.limits, request.target, request.profile)
    if found.limits and request.profile.device_type == "cpu":
        return LimitSet(warnings=["Limits are not used on the CPU, which is the reference."])
    return found


def _narrowing(placement: RunPlacement, sources: dict[str, str]) -> Narrowing:
    request, stored = placement.request, placement.stored
    if request.recheck and request.device_only:
        raise TorchgraftError("--recheck and --device-only do not go together.")
    if request.recheck:
        return Recheck(stored, sources)
    if request.device_only:
        return device_only(request, placement.fingerprint, sources, stored)
    return Narrowing()


class _Execution(EventListener):
    """One run, from its plan to its results. The old results stay until the device is seen."""

    def __init__(self, placement: RunPlacement, cleanup: ExitStack) -> None:
        request = self.request = placement.request
        self.placement, self.cleanup = placement, cleanup
        self.journal = journal_of(placement.results)
        self.files = test_files(request.tree)
        self.lists = read_lists(request.expectations, request.profile, request.backends)
        self.limits = _limits_of(request)
        selected = choose_files(request.tree, request.selectors, self.files)
        self.choices = {path: selected[path] for path in listed_files(self.lists, selected)}
        self.unlisted = {
            path: choice
            for path, choice in selected.items()
            if path not in self.choices and any(each.path == path for each in choice.selectors)
        }
        self.survey = ImportSurvey(request.tree, list(self.choices))
        self.run_through: dict[str, set[str]] = {}  # by file, those that run all of its classes
        whole = [path for path, choice in self.choices.items() if choice.is_whole]
        for path, runners in self.survey.run_through(whole).items():
            self.choices[path].run_elsewhere = set(runners)
            if self.survey.has_nothing_else(path, set(runners)):
                del self.choices[path]
                self.run_through[path] = set(runners.values())

        stored = request.durations or request.out / sharding.DURATIONS_NAME
        known = request.durations or stored.is_file()
        self.durations = sharding.read_durations(stored) if known else {}
        weight = sharding.weights(request.tree, list(self.choices), self.durations)
        if request.sample:
            weight = {path: min(seconds, request.sample) for path, seconds in weight.items()}
        self.plan = ""
        if request.shard:
            shares, self.plan = sharding.plan_shard(weight, *parse_shard(request.shard))
            self.choices = {
                path: replace(self.choices[path], share=s) for path, s in shares.items()
            }
        self.tasks = [file_task(request, self.survey, path, weight[path]) for path in self.choices]
        self.dependencies = Dependencies(request.tree)
        self.sources = self.dependencies.digests([*self.choices, *self.run_through, *self.unlisted])
        self.narrowing = _narrowing(placement, self.sources)
        self.ops: OpsWriter | None = None
        self.unrecorded: dict[str, None] = {}  # why ops are not recorded, on any machine
        self.ledger: RunLedger | None = None
        self.scheduler: Scheduler | None = None

    def _begun(self, device: Device) -> BegunRun:
        request = self.request
        setting = Setting(
            backend=request.profile.name,
            simulated=device.simulated,
            device=device.name,
            torch=device.torch,
            release=request.release or "",
            command=request.command,
            shard=request.shard,
            plan=self.plan,
            device_type=request.profile.device_type,
            selection=self.placement.selection,
            recipe=request.recipe(),
            vendor=device.vendor,
            commit=request.commit,
            torch_commit=request.target.torch_commit or "",
            began=datetime.now(UTC).isoformat(timespec="seconds"),
            fingerprint=self.placement.fingerprint,
        )
        begun = BegunRun(
            setting, request.selectors, request.keyword, sources=self.sources, doubts=request.doubts
        )
        if earlier := self.placement.resumed:
            self._take_over(earlier, begun)
        return begun

    def _take_over(self, earlier: BegunRun, begun: BegunRun) -> None:
        """Keeps the results of the files that are as they were."""
        then = whole_fingerprint(earlier.setting) if earlier.sources else {}
        if not self.journal.holds(then, whole_fingerprint(begun.setting), must=True):
            return
        same = dict(earlier.sources.items() & self.dependencies.digests(earlier.sources).items())
        begun.sources.update(same)
        begun.tests.update((i, test) for i, test in earlier.tests.items() if test.path in same)
        if (earlier.selectors, earlier.keyword) == (begun.selectors, begun.keyword):
            begun.finished_files.update(earlier.finished_files.intersection(same))
            begun.uncollected.update((p, earlier.uncollected[p]) for p in begun.finished_files)

    def on_device(self, device: Device) -> Scheduler:
        request, profile = self.request, self.request.profile
        if problem := device.recorder_problem:
            self.unrecorded[f"The ops of the tests were not recorded. {problem}"] = None
        if self.scheduler is None:
            self.begun = self._begun(device)
            self.begun.start(self.journal)
            self.placement.make_room()
            expectations = Expectations(self.lists, profile, device.name)
            holding = holding_on(self.limits.limits, profile, device)
            if not device.vendor.partition(" ")[2]:
                self.limits.warnings += [
                    f"The limit {limit.name} is not used, as the vendor's version is not known."
                    for limit in self.limits.limits
                    if limit.vendor
                ]
            judge = LimitJudge(self.limits.limits, holding, request.no_fallback)
            accountant = (
                Accountant(request, self.choices | self.unlisted) if request.keeps_account else None
            )
            ledger = self.ledger = RunLedger(
                self.journal,
                self.begun,
                self.choices,
                expectations,
                profile,
                judge,
                self.narrowing,
                accountant,
            )
            due = [task for task in self.tasks if task.path not in self.begun.finished_files]
            due = [task for task in due if not ledger.skips_file(task.path)]
            sampling = None
            if request.sample:
                sampling = Sampling(request.sample, request.seed, ledger.leave_out)
            self.scheduler = Scheduler(due, ledger, request.retries, sampling=sampling)
        return self.scheduler

    def collected(self, path: str, names: list[str]) -> None:
        if self.ledger:
            self.ledger.note_yielded(path, names)

    def hear(self, test_id: TestId, event: News) -> None:
        if not isinstance(event, Report) or event.ops is None:
            return
        if not self.ops:
            self.ops = OpsWriter(ops_file(self.placement.results), bool(self.placement.resumed))
            self.cleanup.callback(self.ops.close)
        self.ops.add(str(test_id), event.ops.splitlines())

    def _name_files_left_out(self, ledger: RunLedger) -> None:
        for path in self.unlisted:
            ledger.record(Result(path, Outcome.SKIPPED, message="a list of files leaves it out"))
        # A resumed run has collected some files before.
        earlier = {t.path for t in ledger.tests.values() if t.id != t.path or t.left_out}
        without_tests = ledger.tests.keys() - ledger.collected - earlier
        for path, parents in self.run_through.items():
            if idle := sorted(parents & without_tests):
                message = f"its tests run through {', '.join(idle)}, which ran none"
                ledger.record(Result(path, Outcome.SKIPPED, message=message))

    def run(self, progress: Progress | None) -> Run:
        request, start = self.request, time.monotonic()

        def tick() -> None:
            if progress and self.scheduler and self.ledger:
                progress(self.scheduler.share_done(), self.ledger.outcomes)

        controller = Controller(self.on_device, request.jobs, self)
        limits = tuple(self.limits.limits)
        spec = replace(slot_spec(request, compares_ops=bool(limits)), limits=limits)
        preloader = preloader_for(request, self.tasks, self.survey)
        with open_slots(request, spec, self.tasks, preloader) as slots:
            stopped = controller.run(slots, tick)
        bad_devices = sorted(controller.bad_devices, key=lambda bad: (bad.host, bad.device))
        if not (ledger := self.ledger):
            raise no_test_ran_error(stopped, bad_devices, request.profile.device_type)
        self._name_files_left_out(ledger)
        is_partial = request.keyword or request.hw_classification
        stale = [] if is_partial else ledger.expectations.stale(ledger.collected, self.files)
        run = Run(
            setting=self.begun.setting,
            tests=sorted(ledger.tests.values(), key=lambda test: test.path),
            seconds=time.monotonic() - start,
            incomplete=f"{stopped}; --resume goes on with it" if stopped else "",
            stale_expectations=stale,
            warnings=[
                *request.warnings,
                *self.lists.warnings,
                *self.limits.warnings,
                *self.unrecorded,
                *unmatched_paths(self.lists, self.files),
            ],
            bad_devices=bad_devices,
            stored=self.placement.results,
            sources=self.sources,
            needless=self.narrowing.needless(ledger.tests, ledger.expectations),
            limits=ledger.limits.uses(ledger.tests, read_ops(ops_file(self.placement.results))),
            doubts=list(request.doubts),
            uncollected=ledger.uncollected(),
        )
        # A part of a run may well hold none of the tests for the device.
        if self.placement.results == request.results and not (request.shard or stopped):
            run = run.with_doubts(run.idle_device_doubts())
        write_results(self.placement.results, run)
        # A shard must not change the durations, or the next one would compute another plan.
        if ledger.durations and not request.durations:
            path = request.out / sharding.DURATIONS_NAME
            sharding.write_durations(path, self.durations | ledger.durations)
        return run


def run_tests(request: RunRequest, progress: Progress | None = None) -> Run:
    """Gives every selected test an outcome, whatever it does to its process.

    Results are journalled as they come. After Ctrl-C it returns a run that is incomplete.
    """
    if not request.target.has_pytest:
        raise TorchgraftError(f"{request.target.python} has no pytest. Install it there.")
    if request.resume and request.last_failed:
        raise TorchgraftError("--resume and --last-failed do not go together.")
    with locked(request.results), ExitStack() as cleanup:
        return _Execution(place_run(request), cleanup).run(progress)
