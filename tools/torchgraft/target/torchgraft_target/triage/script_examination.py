"""Finds out, in a new process, which of the calls that a script has left behind are faults."""

import copyreg
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch

from ..messages import Finding, OpFault
from ..ops.calls import dtype_name
from .evidence import ever_better_evidence
from .samples import Doubt, Sample
from .suspects import Blame, Suspects

_SURE = (Doubt.DEPARTED, Doubt.CRASHED)
_IN_THE_SCRIPT = "something that the script did before: the call is right in a new process"

# Left to itself, pickle looks for its name in every module, and may then try to store that module.
copyreg.pickle(torch.memory_format, lambda each: (pkgutil.resolve_name, (str(each),)))


class SampleFolder:
    """Samples go into files as they come, so that none is lost however the script ends."""

    def __init__(self, folder: str) -> None:
        self._folder, self._numbers = Path(folder), count()

    def add(self, sample: Sample) -> None:
        # Ops that were seen to go wrong sort first. They then run on the CPU while others are tried.
        rank, draft = int(sample.doubt not in _SURE), self._folder / f"draft{id(sample)}"
        torch.save(sample, draft)
        draft.rename(self._folder / f"{rank}-{next(self._numbers):06}-{sample.call.op.name}.pt")

    def _files(self) -> Iterator[tuple[str, Path]]:
        return ((file.stem.split("-")[2], file) for file in sorted(self._folder.glob("*.pt")))

    def ops(self) -> list[str]:
        return list(dict.fromkeys(op for op, _ in self._files()))

    def of(self, op: str) -> list[Sample]:
        return [torch.load(file, weights_only=False) for name, file in self._files() if name == op]


def _as_seen(sample: Sample) -> OpFault:
    """Returns the fault that the sample showed in the script."""
    assert sample.difference
    dtypes = [dtype_name(sample.call.dtype)] if sample.call.dtype else []
    return replace(
        Blame(sample, sample.difference, dtypes).fault, site=sample.site, trigger=_IN_THE_SCRIPT
    )


def examine_samples(
    samples: list[Sample], suspects: Suspects, tell: Callable[[Finding], None]
) -> None:
    """Tells which ops those samples of one op prove faulty, and tells it again with each script."""
    known, refusals = suspects.blames, len(suspects.misplaced)
    for doubt in (Doubt.DEPARTED, Doubt.UNCOMPARED, Doubt.GRADIENT):
        suspects.confirm(each for each in samples if each.doubt is doubt)
    suspects.confirm_crashes([each for each in samples if each.doubt is Doubt.CRASHED])
    blames = [each for each in suspects.blames if each not in known]
    finding = Finding(mixes_devices=len(suspects.misplaced) > refusals)
    # An op that was found inside another has no site of its own.
    finding.blames = [
        replace(each.fault, site=each.sample.site or samples[0].site) for each in blames
    ]
    departed = [each for each in samples if each.difference]
    if departed and finding.mixes_devices:
        finding.suspects = [_as_seen(departed[0])]
    elif not any(each.op == samples[0].call.op.name for each in suspects.blames):
        # What shows even now is another op's fault. The others need something of the script's process.
        unexplained = [each for each in departed if not suspects.differs_by_itself(each)]
        finding.blames += [_as_seen(each) for each in unexplained if each.repeats][:1]
        finding.suspects = [] if finding.blames else [_as_seen(each) for each in unexplained[:1]]

    def report() -> None:
        suspects.replayer.check_device()
        tell(replace(finding, errors=list(dict.fromkeys(suspects.replayer.errors))))

    report()
    for blame, fault in zip(blames, finding.blames, strict=False):
        for fault.reproduction in ever_better_evidence(blame, suspects):
            report()
    report()
