"""`sync`: fetch, adapt, apply, generate, run and report. It redoes only what changed."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.adapt.patches import AdaptResult, AdaptStatus, adapt_patches
from torchgraft.apis.suites.generate import Suite, chosen_specs, generate_suites
from torchgraft.diagnose.triage.triaging import TriageOptions, triage_run
from torchgraft.errors import TorchgraftError
from torchgraft.listener import Progress
from torchgraft.options import Flag
from torchgraft.patching.adapted_tree import digest
from torchgraft.patching.apply import ApplyResult
from torchgraft.report.account import Account
from torchgraft.report.history.judging import with_night
from torchgraft.report.html import HTML_NAME
from torchgraft.report.render import render_run, write_pieces
from torchgraft.report.results import FAILURES, Run, read_results
from torchgraft.run.current_tree import check_whole
from torchgraft.run.fingerprint import run_fingerprint
from torchgraft.run.options import RunOptions
from torchgraft.run.preparing import choose_profile, run_request
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests
from torchgraft.simulator.launch import backend_variables
from torchgraft.sync.following import apply_around_conflicts, apply_nothing
from torchgraft.sync.joining import joined_shards
from torchgraft.upstream.applying import apply_places
from torchgraft.upstream.fetch import Fetched, fetch_following, follows_a_branch
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.context import Context
from torchgraft.workspace.extras import extras_stamp
from torchgraft.workspace.files import tree_stamp
from torchgraft.workspace.layout import SUITES_FOLDER, Release
from torchgraft.workspace.places import release_places
from torchgraft.workspace.records import plain
from torchgraft.workspace.upstream_layout import test_folders

_OF_THE_SHELL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|(TERM|TMUX|SSH_|XDG_SESSION_)\w*"
)


@dataclass(frozen=True)
class Prepared:
    fetched: Fetched
    adapted: AdaptResult
    applied: ApplyResult
    suites: list[Suite]
    request: RunRequest
    in_conflict: tuple[str, ...] = ()  # files that are run as the rules alone make them

    @property
    def ok(self) -> bool:
        return self.adapted.ok and self.applied.ok


@dataclass(frozen=True)
class Tested:
    run: Run
    reused: bool  # nothing changed since this run, so it was not made again
    report: Path


@dataclass(frozen=True)
class Synced:
    prepared: Prepared  # what was fetched, adapted, applied and generated
    tested: Tested  # the run, and the path of its report

    @property
    def ok(self) -> bool:
        return self.prepared.ok and self.tested.run.ok

    def as_json(self) -> dict[str, Any]:
        triage, night = self.tested.run.triage, self.tested.run.night
        return {
            **Account(self.tested.run).as_json(),
            "fetch": self.prepared.fetched.as_json(),
            "adapt": self.prepared.adapted.as_json(),
            "apply": self.prepared.applied.as_json(),
            "apis": [vars(suite) for suite in self.prepared.suites],
            "report": self.tested.report,
            "reused": self.tested.reused,
            "triage": triage.as_json() if triage else None,
            "night": plain(night),
            "in_conflict": list(self.prepared.in_conflict),
            **self.tested.run.as_json(),
        }


@dataclass(frozen=True, kw_only=True)
class SyncOptions:
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None
    jobs: flags.Jobs = None
    timeout: flags.Timeout = None
    memory_gb: flags.Memory = None
    force: Annotated[bool, Flag("Run the tests even if nothing changed.")] = False
    triage_seconds: Annotated[
        float, Flag("Time to find the causes of failures; 0 for none.", "S", may_be_zero=True)
    ] = 300
    commit: Annotated[str | None, Flag("For a branch; by default, torch's own commit.", "REF")] = (
        None
    )
    no_patches: Annotated[bool, Flag("Run the tests as upstream has them.")] = False
    device_only: flags.DeviceOnly = False
    hw_classification: flags.HardwareClasses = ()
    shard: flags.Shard = ""
    join: Annotated[Path | None, Flag("Run nothing; triage and report these shards.", "DIR")] = None
    faults: flags.Faults = ()
    # It is called with what has been done, when the tests are about to start.
    before_tests: Callable[[Prepared], None] | None = None


def _prepare(options: SyncOptions, release: Release, step: Callable[[str], None]) -> Prepared:
    """Does all that comes before the run. `step` hears what is being done."""
    no_patches = options.no_patches
    workspace = release.workspace
    profile = choose_profile(workspace, options.backend)
    step(f"fetching {release.name}")
    fetched = fetch_following(release, options.python, options.commit)
    places = release_places(release)
    step("adapting")
    adapted = AdaptResult([], []) if no_patches else adapt_patches(places)
    step("applying")
    applied = apply_nothing(places) if no_patches else apply_places(places)
    in_conflict: list[str] = []
    doubts: list[str] = []
    if follows_a_branch(release):
        doubts = fetched.warnings  # nobody watches a night's terminal
        failed = [file.path for file in adapted.files if file.status == AdaptStatus.FAILED]
        applied, in_conflict = apply_around_conflicts(places, applied, failed)
    check_whole(applied)
    step("generating suites")
    specs, folder = chosen_specs((), workspace.api_specs), applied.tree / SUITES_FOLDER
    suites = generate_suites(specs, fetched.target, profile, folder, upstream=release.upstream)
    step("preparing the backend")
    backend_variables(fetched.target, profile)
    stands_in = applied.tree != release.build
    shared = {name: value for name, value in vars(options).items() if hasattr(RunOptions, name)}
    # The number of jobs is added later, as a run with another number may be reused.
    shared |= {"release": release.name, "tree": applied.tree if stands_in else None, "jobs": None}
    request = run_request(workspace, RunOptions(**shared), stands_in=stands_in)
    conflicts = (
        f"{path} is run without its hand edits, which no longer fit. "
        f"To resolve that: {places.command('edit', path)}"
        for path in in_conflict
    )
    out = applied.tree if no_patches else request.out
    request = replace(
        request, out=out, warnings=tuple(dict.fromkeys([*request.warnings, *doubts, *conflicts]))
    )
    return Prepared(fetched, adapted, applied, suites, request, tuple(in_conflict))


def _state(request: RunRequest) -> str:
    """Hashes the run's fingerprint, all of the tree, and the stored results."""
    variables = backend_variables(request.target, request.profile)
    # A vendor's package may read any variable.
    settings = sorted(item for item in os.environ.items() if not _OF_THE_SHELL.fullmatch(item[0]))
    results = request.results.read_bytes() if request.results.is_file() else b""
    return cache_key(
        run_fingerprint(request),
        extras_stamp(request.tree),
        (request, variables, settings),
        tree_stamp(request.tree, *test_folders(request.tree), SUITES_FOLDER),
        digest(results),
    )


def _triaged(run: Run, seconds: float, progress: Progress | None) -> Run:
    """Adds the causes of the failures. The run stands even if its triage cannot be done."""
    has_failures = any(test.outcome in FAILURES for test in run.tests)
    # With no device there is nothing to compare. After Ctrl-C the user wants it to end.
    has_device = run.setting.device_type != "cpu"
    if not (seconds > 0 and has_failures and has_device and run.stored) or run.incomplete:
        return run
    try:
        triage = triage_run(run.stored, TriageOptions(seconds=seconds), progress)
    except TorchgraftError as error:
        return replace(run, warnings=[*run.warnings, f"The failures were not triaged. {error}"])
    return replace(run, triage=triage)


def _run_and_report(options: SyncOptions, request: RunRequest, progress: Progress | None) -> Tested:
    """Runs the tests again if anything changed, if they had failures, or if they are on hardware."""
    join, force = options.join, options.force
    stamp, report = request.out / ".torchgraft/last-good-run", request.out / HTML_NAME
    is_own_and_whole = not (join or request.is_filtered or request.shard)
    may_reuse = is_own_and_whole and not (force or request.profile.is_hardware) and stamp.is_file()
    reused = may_reuse and stamp.read_text() == _state(request)
    if join:
        run = joined_shards(request, join)
    elif reused:
        run = read_results(request.results)
    else:
        run = run_tests(replace(request, jobs=options.jobs), progress)
    # The job that joins the shards triages them all.
    run = _triaged(run, 0 if options.shard else options.triage_seconds, progress)
    run = with_night(run, request.out, add=request.is_a_night(run))
    write_pieces(report, render_run(run, "html"))
    if run.ok and is_own_and_whole and not reused:
        write_file(stamp, _state(request))
    return Tested(run, reused, report)


def sync(options: SyncOptions, context: Context) -> Synced:
    if options.shard and options.join:
        raise TorchgraftError("--shard and --join do not go together.")
    listener = context.listener
    with listener.working("starting") as step:
        ready = _prepare(options, context.release(options.release), step)
    listener.warn([*ready.fetched.warnings, *ready.adapted.warnings])
    listener.warn([warning for suite in ready.suites for warning in suite.warnings])
    if options.before_tests:
        options.before_tests(ready)
    with listener.testing() as progress:
        return Synced(ready, _run_and_report(options, ready.request, progress))
