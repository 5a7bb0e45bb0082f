"""Runs the tests that name an API, to see which really call it, and with what tensors."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.adapt.patches import planned_patches
from torchgraft.adapt.plan import Plan
from torchgraft.apis.find import Hit, Via
from torchgraft.apis.spellings import op_name
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, PASSES, Result, Run
from torchgraft.run.trials import ScratchTree, TrialRunner, by_function, selectors_of
from torchgraft.target.torchgraft_target.messages import ARGUMENTS, ON_CPU, ON_DEVICE, UNSEEN
from torchgraft.workspace.places import Places


@dataclass(frozen=True)
class Observed:
    hit: Hit
    results: list[Result]
    calls: bool | None  # None if running it could not tell
    reason: str  # why it is not known to call the API


def spellings(api: str) -> list[str]:
    """Returns the API, and the tensor method that is the same op."""
    module, _, last = api.rpartition(".")
    return [api, f"torch.Tensor.{last}"] if module == "torch" else [api]


def _selectors(hit: Hit, api: str) -> Iterator[str]:
    if hit.via not in (Via.OPINFO, Via.MODULEINFO):
        return selectors_of(hit.id)
    # Such a function stands for thousands of tests, each named after its entry.
    entry = op_name(api).replace(".", "_")
    return selectors_of(f"{hit.id}_{entry}")


def _observed(hit: Hit, results: list[Result], api: str) -> Observed:
    wanted = [api] if hit.via == Via.DIRECT else spellings(api)
    if any(result.called in wanted for result in results):
        return Observed(hit, results, True, "")
    if any(result.called == UNSEEN for result in results):
        return Observed(hit, results, None, f"calls of {api} cannot be seen in it")
    if any(result.outcome in PASSES for result in results):
        return Observed(hit, results, False, "it passes without calling the API")
    if not results:
        return Observed(hit, results, None, "it is not collected here")
    worst = next((result for result in results if result.outcome in FAILURES), results[0])
    return Observed(hit, results, None, f"{worst.outcome}: {first_line(worst.message)}")


def observe(
    api: str, hits: Sequence[Hit], tree: Path, out: Path, runner: TrialRunner
) -> tuple[Run, list[Observed]]:
    selectors = [selector for hit in hits for selector in _selectors(hit, api)]
    run = runner.run(tree, out, selectors, spellings(api))
    results = by_function(run, tree, [hit.id for hit in hits])
    return run, [_observed(hit, results[hit.id], api) for hit in hits]


def given_device_tensors(
    api: str, hits: Sequence[Hit], tree: Path, out: Path, runner: TrialRunner
) -> dict[str, bool]:
    """Tells for each test whether the API got a device tensor. One where it got no tensor is left out."""
    if not hits or runner.profile.device_type == "cpu":
        return {}
    selectors = [selector for hit in hits for selector in _selectors(hit, api)]
    run = runner.run(tree, out, selectors, [ARGUMENTS, *spellings(api)])
    results = by_function(run, tree, [hit.id for hit in hits])
    seen = {test: {result.called for result in own} for test, own in results.items()}
    return {test: ON_DEVICE in each for test, each in seen.items() if each & {ON_DEVICE, ON_CPU}}


def adapted_for(hits: Sequence[Hit], places: Places, root: Path, *, move: bool) -> Path:
    """Writes a tree in which just these tests are adapted, beside what the patches do already."""
    files = planned_patches(Plan(places), [hit.id for hit in hits], move=move).files
    ScratchTree(places, root).write({file.path: file.patch for file in files if file.patch})
    return root


def confirm_hits(
    api: str, hits: Sequence[Hit], places: Places, runner: TrialRunner
) -> list[Observed]:
    """Runs the tests, with those that need CUDA freed first. No patch is written."""
    if not hits:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        tree = adapted_for(hits, places, Path(scratch, "tree"), move=False)
        return observe(api, hits, tree, Path(scratch), runner)[1]
