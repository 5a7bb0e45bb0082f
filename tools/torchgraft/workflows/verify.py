"""`adapt --verify`: keeps the rewrites that hold when they are run, and takes back the rest."""

import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.adapt.decisions import TAKEN_BACK, UNVERIFIED, Decision, write_decisions
from torchgraft.adapt.patches import AdaptResult, FileOutcome, adapt_patches, patched_by, planned
from torchgraft.adapt.plan import Plan
from torchgraft.backends.profile import Profile, load_profile
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.patchset import PatchedTree
from torchgraft.report.causes import first_line
from torchgraft.report.ids import generic_names
from torchgraft.report.results import FAILURES, Result
from torchgraft.run.runner import Progress, RunRequest, run_tests
from torchgraft.upstream.target import Target
from torchgraft.workspace.config import DEFAULT_TIMEOUT
from torchgraft.workspace.places import Places

# A file, and a test function in it as `Class.test`.
Key = tuple[str, str]


@dataclass(frozen=True)
class Verified:
    adapted: AdaptResult
    held: int
    decisions: list[Decision]


@dataclass(frozen=True)
class Bench:
    """Where the tests are run."""

    target: Target
    profile: Profile
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    progress: Progress | None = None


def _function_of(result: Result, file: FileOutcome, defined: set[str]) -> str | None:
    """Generated tests add to their function's name, so the longest name that fits is the one."""
    names = result.id.partition("[")[0].split("::")[1:]
    words = names[-1].split("_")
    starts = ("_".join(words[:length]) for length in range(len(words), 0, -1))
    own = next((name for name in starts if name in defined), None)
    classes = {*names[:-1], *(generic_names(names) or ())[:1]} or {""}
    wanted = {f"{owner}::{own}".removeprefix("::") for owner in classes}
    return next((name for name, ids in file.output.changed.items() if wanted & set(ids)), None)


class Trial:
    """Runs the changed tests of some files, and sorts their results by test function."""

    def __init__(self, places: Places, bench: Bench, scratch: Path) -> None:
        self._places, self._bench, self._scratch = places, bench, scratch
        self._standing = PatchedTree(places.upstream)
        self._standing.apply_folder(places.patches)

    def run(
        self, files: Sequence[FileOutcome], profile: Profile, adapted: bool
    ) -> dict[Key, list[Result]]:
        upstream, tree = self._places.upstream, self._scratch / "tree"
        originals = {file.path: (upstream / file.path).read_bytes() for file in files}
        contents = {
            f.path: patched_by(originals[f.path], f.patch if adapted else b"") for f in files
        }
        AdaptedTree(tree).write(upstream, self._standing.files | contents, {})
        # With a wildcard, a test that is not generated on this backend is no error.
        selectors = [
            f"{file.path}::{name.replace('::', '*::')}*"
            for file in files
            for ids in file.output.changed.values()
            for name in ids
        ]
        bench = self._bench
        request = RunRequest(
            tree, bench.target, profile, self._scratch / profile.name, tuple(selectors)
        )
        run = run_tests(replace(request, timeout=bench.timeout, jobs=bench.jobs), bench.progress)
        if run.incomplete:
            raise KeyboardInterrupt
        by_path = {file.path: file for file in files}
        defined = {
            path: set(re.findall(r"def (test\w*)", text.decode(errors="replace")))
            for path, text in originals.items()
        }
        found: dict[Key, list[Result]] = {}
        for result in run.tests:
            file = by_path[result.path]
            own = (
                [_function_of(result, file, defined[file.path])]
                if "::" in result.id
                else file.output.changed
            )
            for name in filter(None, own):
                found.setdefault((file.path, name), []).append(result)
        return found


def _said(result: Result) -> str:
    return first_line(result.message) or result.outcome


def decide(
    before: Sequence[Result], cpu: Sequence[Result], device: Sequence[Result], backend: str
) -> tuple[str, str] | None:
    """A decision with its reason, or None if the rewrite holds."""
    after = {result.id: result for result in cpu}
    for old in (result for result in before if result.outcome == "passed"):
        new = after.get(old.id) or after.get(old.path)
        if new is None or new.outcome != "passed":
            return (
                TAKEN_BACK,
                f"it passed on the CPU, and no longer does: {_said(new) if new else 'gone'}",
            )
    broken = {result.id: result for result in before if result.outcome in FAILURES}
    failures = [result for result in device if result.outcome in FAILURES]
    # A file that could not be imported before says nothing about its rewrite.
    unusable = [r for r in failures if r.id == r.path and r.id in broken]
    if own := [r for r in failures if not r.simulator_limit and r not in unusable]:
        return TAKEN_BACK, f"it fails on {backend}: {_said(own[0])}"
    if failures:
        return UNVERIFIED, _said(failures[0])
    if not any(result.outcome in ("passed", "xfailed", "xpassed") for result in device):
        return (
            UNVERIFIED,
            f"it does not run here: {_said(device[0]) if device else 'not collected'}",
        )
    return None


def _due(result: AdaptResult, tried: set[Key]) -> Iterable[FileOutcome]:
    """The changed tests that have not been run yet."""
    for file in result.files:
        changed = {t: ids for t, ids in file.output.changed.items() if (file.path, t) not in tried}
        if file.patch and changed:
            yield replace(file, output=replace(file.output, changed=changed))


def verify_patches(
    places: Places, selectors: Sequence[str], bench: Bench, *, move: bool = False
) -> Verified:
    """Runs each changed test on the CPU before, and on the CPU and the device after.

    The decisions about the selected files are made afresh, and stored beside the adapters.
    """
    cpu, plan = load_profile("cpu"), Plan(places)
    chosen = plan.selected(selectors, move)
    others = [each for each in plan.decisions if each.test.partition("::")[0] not in chosen]
    decisions: dict[Key, Decision] = {}
    tried: set[Key] = set()
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(places, bench, Path(scratch))
        while True:
            result = planned(Plan(places, [*others, *decisions.values()]), selectors, move=move)
            if not (files := list(_due(result, tried))):
                break
            before, after = (trial.run(files, cpu, adapted) for adapted in (False, True))
            on_cpu = bench.profile.name == cpu.name
            device = after if on_cpu else trial.run(files, bench.profile, adapted=True)
            for key in ((file.path, test) for file in files for test in file.output.changed):
                tried.add(key)
                old, new, there = (each.get(key, []) for each in (before, after, device))
                if decided := decide(old, new, there, bench.profile.name):
                    decisions[key] = Decision(f"{key[0]}::{key[1].replace('.', '::')}", *decided)
    write_decisions(places.decisions, [*others, *decisions.values()])
    adapted = adapt_patches(places, selectors, move=move)
    kept = [(file.path, test) for file in adapted.files for test in file.output.changed]
    return Verified(adapted, sum(key not in decisions for key in kept), sorted(decisions.values()))
