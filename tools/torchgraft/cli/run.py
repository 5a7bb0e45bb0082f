from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import project


class Executor(StrEnum):
    LOCAL = "local"
    RAY = "ray"


def run(
    selectors: options.Selectors = None,
    tree: Annotated[
        Path | None, Option(metavar="DIR", help="An adapted tree, or any folder of tests.")
    ] = None,
    release: options.Release = None,
    python: options.Python = None,
    backend: options.Backend = None,
    keyword: Annotated[str, Option("-k", metavar="EXPR", help="As pytest's -k.")] = "",
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    memory_gb: options.MemoryGb = None,
    retries: Annotated[
        int, Option(min=0, metavar="N", help="Try failures again; a pass is then flaky.")
    ] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on with the last run.")] = False,
    last_failed: Annotated[bool, Option("--last-failed", help="Run the last failures.")] = False,
    expectations: Annotated[
        list[Path] | None, Option(metavar="FILE", help="More known failures, in any known format.")
    ] = None,
    update_expectations: Annotated[
        bool, Option("--update-expectations", help="Record this run's failures as expected.")
    ] = False,
    shard: Annotated[str, Option(metavar="I/N", help="Run one of N even parts.")] = "",
    durations: Annotated[
        Path | None, Option(metavar="FILE", help="The durations.json to plan by.")
    ] = None,
    executor: Annotated[Executor, Option(help="ray spreads over a cluster.")] = Executor.LOCAL,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for results.")] = None,
    faults: options.Faults = None,
    chip: options.Chip = None,
    devices: options.Devices = None,
    form: FormatOption = Format.TEXT,
    repeat: Annotated[
        Path | None, Option(metavar="RESULTS", help="Make that run again. Other flags change it.")
    ] = None,
    limits: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="What the chip cannot do; by default, limits/BACKEND.toml."),
    ] = None,
    no_fallback: Annotated[
        bool, Option("--no-fallback", help="Fail tests whose ops fall back to the CPU.")
    ] = False,
    device_only: options.DeviceOnly = False,
    ops: Annotated[
        list[str] | None, Option(metavar="OP", help="Only tests that reached it in earlier runs.")
    ] = None,
    recheck: Annotated[
        bool, Option("--recheck", help="Run what expectations and limits skip or excuse.")
    ] = False,
    hw_classification: options.HardwareClasses = None,
    sample: Annotated[
        float | None, Option(metavar="S", help="Run random tests of each file, for S seconds.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Another order for --sample.")] = 0,
) -> None:
    """Run tests, and give each one a true outcome."""
    from torchgraft.report.terminal import run_lines

    result = project().run(
        selectors,
        tree=tree,
        release=release,
        python=python,
        backend=backend,
        keyword=keyword,
        jobs=jobs,
        timeout=timeout,
        memory_gb=memory_gb,
        retries=retries,
        resume=resume,
        last_failed=last_failed,
        expectations=expectations,
        update_expectations=update_expectations,
        shard=shard,
        durations=durations,
        executor=executor,
        out=out,
        faults=faults,
        chip=chip,
        devices=devices,
        repeat=repeat,
        limits=limits,
        no_fallback=no_fallback,
        device_only=device_only,
        ops=ops,
        recheck=recheck,
        hw_classification=hw_classification,
        sample=sample,
        seed=seed,
    )
    lines = list(run_lines(result))
    if result.stored:
        lines.append(f"Results: {shown(result.stored)}")
    if result.is_rerun:
        lines.append("The run that these tests are part of keeps its own results.")
    if result.recorded_in:
        lines.append(
            f"Recorded {counted(result.recorded, 'failure')} in {shown(result.recorded_in)}."
        )
    finish(form, result.as_json(), lines, result.ok)
