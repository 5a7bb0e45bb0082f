"""The options of `run`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.options import Flag, options_of
from torchgraft.report.recipe import Recipe
from torchgraft.simulator.launch import Simulation


def _stored_options(flags: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names of the options that the flags spell."""
    names = {
        spelt.strip("-"): option.name
        for option in options_of(Recipe)
        for spelt in (*option.spellings, option.name)
    }
    for flag in flags:
        if flag.strip("-") not in names:
            hint = did_you_mean(flag, names)
            raise TorchgraftError(f"--without {flag}: a run stores no such flag.{hint}")
    return tuple(names[flag.strip("-")] for flag in flags)


@dataclass(frozen=True, kw_only=True)
class RunOptions(Recipe):
    """The options of a `Recipe`, and those that a repeated run does not take over."""

    out: Annotated[Path | None, Flag("The folder for results.", "DIR")] = None
    resume: Annotated[bool, Flag("Go on with the last run.")] = False
    last_failed: Annotated[bool, Flag("Run the last failures.")] = False
    ops: Annotated[tuple[str, ...], Flag("Only tests that reached it in earlier runs.", "OP")] = ()
    update_expectations: Annotated[bool, Flag("Record this run's failures as expected.")] = False
    repeat: Annotated[
        Path | None, Flag("Make that run again. Other flags change it.", "RESULTS")
    ] = None
    without: Annotated[
        tuple[str, ...],
        Flag(
            "With --repeat: leave out one of its flags, as in `--without fault`.",
            "FLAG",
            parse=_stored_options,
        ),
    ] = ()
    given: frozenset[str] = field(default=frozenset(), repr=False)

    @property
    def simulation(self) -> Simulation:
        return Simulation(self.devices, self.chip, self.faults)
