"""The options of `run` that its results store, so that the run can be repeated."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft.options import (
    BackendFlag,
    ChipFlag,
    DeviceOnlyFlag,
    DevicesFlag,
    ExecutorFlag,
    FaultsFlag,
    Flag,
    HardwareClassesFlag,
    JobsFlag,
    MemoryFlag,
    PythonFlag,
    ReleaseFlag,
    SelectorsArgument,
    ShardFlag,
    TimeoutFlag,
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options that decide what a run does.

    In stored results they hold what the flags and the workspace came to, and paths are absolute.
    """

    selectors: SelectorsArgument = ()
    tree: Annotated[Path | None, Flag("An adapted tree, or any folder of tests.", "DIR")] = None
    release: ReleaseFlag = None
    python: PythonFlag = None
    backend: BackendFlag = None
    keyword: Annotated[str, Flag("As pytest's -k.", "EXPR", "-k")] = ""
    device_only: DeviceOnlyFlag = False
    hw_classification: HardwareClassesFlag = ()
    recheck: Annotated[bool, Flag("Run what expectations and limits skip or excuse.")] = False
    sample: Annotated[float | None, Flag("Run random tests of each file, for S seconds.", "S")] = (
        None
    )
    seed: Annotated[int, Flag("Another order for --sample.", "N", may_be_zero=True)] = 0
    expectations: Annotated[
        tuple[Path, ...], Flag("More known failures, in any known format.", "FILE")
    ] = ()
    limits: Annotated[
        tuple[Path, ...], Flag("What the chip cannot do; by default, limits/BACKEND.toml.", "FILE")
    ] = ()
    no_fallback: Annotated[bool, Flag("Fail tests whose ops fall back to the CPU.")] = False
    timeout: TimeoutFlag = None
    memory_gb: MemoryFlag = None
    retries: Annotated[
        int, Flag("Try failures again; a pass is then flaky.", "N", may_be_zero=True)
    ] = 0
    jobs: JobsFlag = None
    shard: ShardFlag = ""
    durations: Annotated[Path | None, Flag("The durations.json to plan by.", "FILE")] = None
    executor: ExecutorFlag = "local"
    faults: FaultsFlag = ()
    chip: ChipFlag = None
    devices: DevicesFlag = None
