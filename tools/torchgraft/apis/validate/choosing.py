"""Picks the upstream tests that stand for an API, and keeps the choice as an adapter."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from torchgraft.adapt.patches import planned_patches
from torchgraft.adapt.plan import Plan
from torchgraft.adapt.settings.adapters import ADAPTER_FORMAT, Adapter
from torchgraft.apis.confirming import Observed, adapted_for, observe, observed_in, selectors_for
from torchgraft.apis.find import Hit, Via
from torchgraft.backends.vocabulary import built_in_vocabulary
from torchgraft.ids import TestId, file_of
from torchgraft.patching.hand_edits import edits_path
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, Outcome, Result
from torchgraft.run.trials import TrialRunner, without_cpu_copies
from torchgraft.target.torchgraft_target.messages import CALLED, NO_TENSOR, ON_DEVICE
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import Places
from torchgraft.workspace.records import read_entries

_MOST_FILES = 3
# Tests in these folders are about that part of torch, whatever else they call.
_PARTS = (
    *("distributed", "inductor", "dynamo", "onnx", "quantization", "jit", "export", "fx", "ao"),
    *("profiler", "mobile", "lazy", "package", "mkldnn", "cpp", "sparse"),
)


def _best(hits: Sequence[Hit], files: int, tests: int) -> list[Hit]:
    """Returns the first tests of a few files, as each file is one more patch to keep up."""
    paths = list(dict.fromkeys(hit.path for hit in hits))[:files]
    return [hit for hit in hits if hit.path in paths][:tests]


def _relevant(api: str, hits: Sequence[Hit]) -> list[Hit]:
    others = {*_PARTS, *built_in_vocabulary().accelerators} - {
        word.strip("_") for word in api.split(".")
    }
    return [
        hit
        for hit in hits
        if hit.via in (Via.DIRECT, Via.METHOD, Via.HELPER)
        and others.isdisjoint(re.split("[/_.]", hit.path))
    ]


def _unreachable(hits: Sequence[Hit], places: Places) -> dict[str, str]:
    """Returns the tests that no rule or patch brings to the device, and why. They need not be run."""
    plan = Plan(places)
    outputs = {
        f.path: f.output for f in planned_patches(plan, [hit.id for hit in hits], move=True).files
    }
    reasons = {}
    for hit in hits:
        output, test_id = outputs[hit.path], TestId.parse(hit.id)
        by_hand = hit.path in plan.foreign or edits_path(places.edits, hit.path).exists()
        if not (
            hit.runs_on == "device"
            or by_hand
            or any(test_id.name in ids for ids in output.changed.values())
        ):
            own = (f": {why}" for _, test, why in output.left if test == test_id.dotted)
            reasons[hit.id] = f"no rule brings it to the device{next(own, '')}"
    return reasons


def failures_of(observed: Observed) -> list[Result]:
    return [result for result in without_cpu_copies(observed.results) if result.outcome in FAILURES]


def why_not(observed: Observed, runner: TrialRunner) -> str:
    """Says why a test does not stand for the API, or "". One that fails does, as it may show a fault."""
    results = without_cpu_copies(observed.results)
    passed = [result for result in results if result.outcome == Outcome.PASSED]
    places = {result.called for result in passed}
    if failures_of(observed):
        return ""
    if not observed.calls:
        return observed.reason
    if not passed:
        return f"{results[0].outcome}: {first_line(results[0].message)}"
    if runner.profile.device_type == "cpu" or ON_DEVICE in places:
        return ""
    if not any(result.used_device for result in passed):
        return "it stays on the CPU"
    if places <= {CALLED, NO_TENSOR, ""}:
        return "" if NO_TENSOR in places else "the API's arguments cannot be seen in it"
    return "it calls the API on CPU tensors only"


def _reasons(api: str, seen: Sequence[Observed], tree: Path, runner: TrialRunner) -> dict[str, str]:
    """Says why not for each test. A failure with sound kernels is the rewrite's, or this machine's."""
    reasons = {each.hit.id: why_not(each, runner) for each in seen}
    if failing := [each.hit for each in seen if failures_of(each)]:
        sound = replace(runner, simulation=replace(runner.simulation, faults=()))
        sound = sound if runner.profile.simulated else runner.on_cpu()
        run = sound.run(tree, tree.with_name("sound"), selectors_for(api, failing))
        for each in observed_in(run, api, failing, tree):
            for broken in failures_of(each)[:1]:
                cause = first_line(broken.message) or broken.outcome
                reasons[each.hit.id] = f"it fails with sound kernels too: {cause}"
    return reasons


def choose_tests(
    api: str, hits: Sequence[Hit], places: Places, runner: TrialRunner, count: int, *, move: bool
) -> tuple[list[str], dict[str, str]]:
    """Returns the tests that call the API on the device, moved or as they are, and why others do not.

    A test that fails on the device alone is always among them.
    """
    pool = _best(_relevant(api, hits), 3 * _MOST_FILES, 6 * count)
    unreachable = _unreachable(pool, places) if pool and move else {}
    candidates = _best([hit for hit in pool if hit.id not in unreachable], _MOST_FILES, 2 * count)
    if not candidates:
        return [], unreachable
    with tempfile.TemporaryDirectory() as scratch:
        tree = adapted_for(candidates if move else [], places, Path(scratch, "tree"), move=True)
        seen = observe(api, candidates, tree, runner)
        reasons = _reasons(api, seen, tree, runner)
    usable = [each for each in seen if not reasons[each.hit.id]]
    chosen = [each.hit.id for n, each in enumerate(usable) if n < count or failures_of(each)]
    return chosen, {test: why for test, why in reasons.items() if why} | unreachable


def _standing_tables(places: Places, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yields tables that repeat what each patch was made with, as a new adapter would overrule that."""
    plan = Plan(places)
    for path in paths:
        if path in plan.ours and not any(each.tests_in(path) for each in plan.adapters):
            was = plan.standing_settings(path)
            shared = {
                "exclude": [str(TestId.of(path, name)) for name in was.excluded],
                "gates": "drop" if was.drop_gates else None,
                "without_rules": list(was.rules_off),
            }
            for names, move in ((was.tests, False), (was.moved, True)):
                if tests := [str(TestId.of(path, name)) for name in names]:
                    table = {
                        "tests": tests,
                        "move": move,
                        "keep_cpu": move and was.keeps_cpu,
                        **shared,
                    }
                    yield {key: value for key, value in table.items() if value}


def store_choice(adapter: Path, api: str, tests: Sequence[str], places: Places) -> None:
    paths = list(dict.fromkeys(map(file_of, tests)))
    tables = [{"tests": list(tests), "move": True}, *_standing_tables(places, paths)]
    written = (f"\n[[adapt]]\n{tomli_w.dumps({'releases': [places.name], **t})}" for t in tables)
    comment = (
        f"# The first table has the tests that validate {api}. Delete this file to choose anew."
    )
    write_file(adapter, f"{comment}\nversion = {ADAPTER_FORMAT.version}\n{''.join(written)}")


def stored_choice(adapter: Path) -> list[str]:
    first = read_entries(adapter, "adapt", Adapter, ADAPTER_FORMAT)[:1]
    return [str(selector) for each in first for selector in each.selectors]
