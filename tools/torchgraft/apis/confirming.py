"""Runs the tests that name an API, to see which really call it, and where."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.adapt.patches import planned_patches
from torchgraft.adapt.plan import Plan
from torchgraft.apis.find import Hit, Via
from torchgraft.apis.spellings import op_name
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, PASSES, Result, Run
from torchgraft.run.trials import ScratchTree, TrialRunner, by_function, selectors_of
from torchgraft.target.torchgraft_target.messages import PLACES, UNSEEN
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
    if any(result.called in PLACES for result in results):
        return Observed(hit, results, True, "")
    if any(result.called == UNSEEN for result in results):
        return Observed(hit, results, None, f"calls of {api} cannot be seen in it")
    if any(result.outcome in PASSES for result in results):
        return Observed(hit, results, False, "it passes without calling the API")
    if not results:
        return Observed(hit, results, None, "it is not collected here")
    worst = next((result for result in results if result.outcome in FAILURES), results[0])
    return Observed(hit, results, None, f"{worst.outcome}: {first_line(worst.message)}")


def watched_run(
    api: str, selectors: Sequence[str], tree: Path, out: Path, runner: TrialRunner
) -> Run:
    """Runs tests as they are, and again to see where they call the API, as watching can change them."""
    run = runner.run(tree, out, selectors)
    if not any(test.outcome in PASSES for test in run.tests):
        return run
    watched = runner.run(tree, out.with_name("watched"), selectors, spellings(api))
    called = {t.id: t.called or UNSEEN * (t.outcome in FAILURES) for t in watched.tests}
    return replace(run, tests=[replace(test, called=called.get(test.id, "")) for test in run.tests])


def selectors_for(api: str, hits: Sequence[Hit]) -> list[str]:
    return [selector for hit in hits for selector in _selectors(hit, api)]


def observed_in(run: Run, api: str, hits: Sequence[Hit], tree: Path) -> list[Observed]:
    results = by_function(run, tree, [hit.id for hit in hits])
    return [_observed(hit, results[hit.id], api) for hit in hits]


def observe(api: str, hits: Sequence[Hit], tree: Path, runner: TrialRunner) -> list[Observed]:
    """Runs tests once, watched. One that fails may fail by that alone."""
    run = runner.run(tree, tree.with_name("watched"), selectors_for(api, hits), spellings(api))
    return observed_in(run, api, hits, tree)


def adapted_for(hits: Sequence[Hit], places: Places, root: Path, *, move: bool) -> Path:
    """Writes a tree in which just these tests are adapted, beside what the patches do already."""
    files = planned_patches(Plan(places), [hit.id for hit in hits], move=move).files if hits else []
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
        return observe(api, hits, tree, runner)
