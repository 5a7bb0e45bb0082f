"""The options of `run` that its results store, so that the run can be repeated."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft import flags
from torchgraft.options import Flag, options_of


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options that decide what a run does.

    In stored results they hold what the flags and the workspace came to, and paths are absolute.
    """

    selectors: flags.Selectors = ()
    tree: Annotated[Path | None, Flag("An adapted tree, or any folder of tests.", "DIR")] = None
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None
    keyword: Annotated[str, Flag("As pytest's -k.", "EXPR", "-k", narrows=True)] = ""
    hw_classification: flags.HardwareClasses = ()
    device_only: flags.DeviceOnly = False
    recheck: Annotated[
        bool, Flag("Run what expectations and limits skip or excuse.", narrows=True)
    ] = False
    sample: Annotated[
        float | None, Flag("Run random tests of each file, for S seconds.", "S", narrows=True)
    ] = None
    seed: Annotated[int, Flag("Another order for --sample.", "N", may_be_zero=True)] = 0
    expectations: Annotated[
        tuple[Path, ...], Flag("More known failures, in any known format.", "FILE")
    ] = ()
    limits: Annotated[
        tuple[Path, ...], Flag("What the chip cannot do; by default, limits/BACKEND.toml.", "FILE")
    ] = ()
    no_fallback: Annotated[
        bool, Flag("Fail tests whose ops fall back to the CPU.", judges=True)
    ] = False
    timeout: flags.Timeout = None
    memory_gb: flags.Memory = None
    retries: Annotated[
        int, Flag("Try failures again; a pass is then flaky.", "N", may_be_zero=True, judges=True)
    ] = 0
    jobs: flags.Jobs = None
    shard: flags.Shard = ""
    durations: Annotated[Path | None, Flag("The durations.json to plan by.", "FILE")] = None
    executor: flags.Executor = "local"
    faults: flags.Faults = ()
    chip: flags.Chip = None
    devices: flags.Devices = None


JUDGING_OPTIONS = [each for each in options_of(Recipe) if each.flag and each.flag.judges]
NARROWING_OPTIONS = [each for each in options_of(Recipe) if each.flag and each.flag.narrows]
