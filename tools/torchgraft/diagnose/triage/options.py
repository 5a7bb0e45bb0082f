"""The options of `triage`, for a run and for a script."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft import flags
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag, options_of

_ONLY_FOR_A_SCRIPT = ("arguments", "backend", "faults", "chip", "devices")
_ONLY_FOR_A_RUN = ("shard", "executor", "tree")


@dataclass(frozen=True, kw_only=True)
class TriageOptions:
    """The options of `triage`. For a run, a setting that is not given is as it was in the run."""

    results: Annotated[
        Path | None, Argument("A results file, the folder of a run, or SCRIPT.py.", "RESULTS")
    ] = None
    arguments: Annotated[tuple[str, ...], Argument("For the script, after --.", "ARGUMENT")] = ()
    release: flags.Release = None
    out: Annotated[
        Path | None,
        Flag("By default, triage/ beside the results, or build/triage/SCRIPT.", "DIR"),
    ] = None
    lang: Annotated[flags.Language, Flag("The language of the bug reports.")] = "en"
    seconds: Annotated[float | None, Flag("Stop then; the next triage of a run goes on.", "S")] = (
        None
    )
    examine_all: Annotated[
        bool, Flag("Compare the ops of every failure, or every call of a script.")
    ] = False
    again: Annotated[bool, Flag("Forget what an earlier triage of this run found.")] = False
    shard: flags.Shard = ""
    jobs: flags.Jobs = None
    timeout: Annotated[
        float | None, Flag("Seconds that a test may take, or a script between two ops.", "S")
    ] = None
    executor: Annotated[flags.ExecutorName | None, Flag("By default, that of the run.")] = None
    python: flags.Python = None
    tree: Annotated[Path | None, Flag("Where the run's tests are, if they have moved.", "DIR")] = (
        None
    )
    backend: flags.Backend = None
    faults: flags.Faults = ()
    chip: flags.Chip = None
    devices: flags.Devices = None

    @property
    def script(self) -> Path | None:
        is_script = self.results and self.results.suffix == ".py" and not self.results.is_dir()
        return self.results if is_script else None

    def check(self) -> None:
        """Refuses an option that would have no effect."""
        for option in options_of(TriageOptions):
            is_given = bool(getattr(self, option.name))
            name = option.spellings[-1] if option.name != "arguments" else "A further argument"
            if is_given and self.script and option.name in _ONLY_FOR_A_RUN:
                raise TorchgraftError(f"{name} is for the results of a run, not for {self.script}.")
            if is_given and not self.script and option.name in _ONLY_FOR_A_SCRIPT:
                raise TorchgraftError(
                    f"{name} is for a script, as in: torchgraft triage train.py. "
                    "The results of a run say how it was made."
                )
