"""`sync --join`: takes over the results of shards that ran on other machines."""

from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.fingerprint import BACKEND, EXPECTATIONS, LIMITS, TESTS, differing, named
from torchgraft.report.recorded_ops import OpsWriter, ops_file, read_ops
from torchgraft.report.results import Run, read_results
from torchgraft.report.shards import load_run, results_files
from torchgraft.report.storing import write_results
from torchgraft.run.earlier_runs import RunPlacement
from torchgraft.run.fingerprint import OPTIONAL_FLAGS, shard_fingerprint
from torchgraft.run.narrowing import idle_tests
from torchgraft.run.request import RunRequest
from torchgraft.run.sharding import JOINED_DURATIONS_NAME, write_durations
from torchgraft.upstream.builds import TORCH, VENDOR
from torchgraft.workspace.locking import locked


def _refuse_if_outdated(stored: Path, shards: Path, joined: Run) -> None:
    """Refuses shards older than the stored run, unless that is dated ahead of the clock."""
    began = ""
    with suppress(TorchgraftError):  # there is no run, or none that can be read
        began = read_results(stored).setting.began
    # `joined` has the date of one shard, so the others seldom have to be read again.
    if not joined.setting.began < began <= datetime.now(UTC).isoformat():
        return
    newest = max(load_run([file]).setting.began for file in results_files([shards]))
    if newest and newest < began:
        raise TorchgraftError(f"The shards in {shards} are older than {stored}. Run them again.")


def _note_for_next_shards(out: Path, run: Run) -> None:
    if run.setting.recipe and run.setting.recipe.device_only:
        idle_tests(out, run)
    if not run.incomplete:
        seconds = dict.fromkeys(run.sources, 0.0)
        for test in run.tests:
            seconds[test.path] = seconds.get(test.path, 0.0) + test.seconds
        write_durations(out / JOINED_DURATIONS_NAME, seconds)


def joined_shards(request: RunRequest, shards: Path) -> Run:
    """Makes the shards this machine's stored run, so that triage can run their tests here."""
    run = load_run([shards])
    if run.setting.commit != request.commit:
        raise TorchgraftError(
            f"{shards} holds results of commit {run.setting.commit or 'unknown'}, and the tests "
            f"here are of {request.commit or 'no commit'}. Give every job the same --commit."
        )
    there, ours = run.setting.fingerprint, shard_fingerprint(request)
    # A flag that is not given here is the shards' own affair. What they tested must be what is here.
    given = (flag for flag in OPTIONAL_FLAGS if ours[flag])
    tested = (TESTS, TORCH, VENDOR, BACKEND, LIMITS, EXPECTATIONS, *given)
    if parts := [part for part in differing(there, ours) if part in tested]:
        raise TorchgraftError(
            f"The shards in {shards} and this machine differ in {named(parts, there, ours)}. "
            "Run them again, with the same set-up in every job."
        )
    _refuse_if_outdated(request.results, shards, run)
    here = request.recipe()
    recipe = replace(
        run.setting.recipe or here,
        tree=here.tree,
        python=here.python,
        expectations=here.expectations,
        limits=here.limits,
    )
    run = replace(run, setting=replace(run.setting, recipe=recipe), stored=request.results)
    with locked(request.results):
        recorded = [row for file in results_files([shards]) for row in read_ops(ops_file(file))]
        RunPlacement(request, request.results, run.setting.selection).make_room()
        with closing(OpsWriter(ops_file(request.results))) as writer:
            for test, calls in recorded:
                writer.add(test, map(str, calls))
        write_results(request.results, run)
        _note_for_next_shards(request.out, run)
    return run
