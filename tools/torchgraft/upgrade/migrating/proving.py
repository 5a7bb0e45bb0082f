"""Runs each file with the hand patches and with the draft, and steps back wherever a test is lost."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from glob import escape
from pathlib import Path

from torchgraft.backends.vocabulary import CUDA
from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId, file_of, split_name
from torchgraft.listener import Listener, Progress, counting
from torchgraft.patching.adapted_tree import AdaptedTree, digest
from torchgraft.report.ids import canonical, generic_names, variant_device, variant_for
from torchgraft.report.results import FAILURES, PASSES, Result, by_file
from torchgraft.report.shards import parse_shard
from torchgraft.run.dependencies import Dependencies
from torchgraft.run.fingerprint import device_fingerprint
from torchgraft.run.selection import test_files
from torchgraft.run.sharding import weights
from torchgraft.run.trials import TrialRunner
from torchgraft.upgrade.migrating.drafting import Draft
from torchgraft.upgrade.migrating.results import Proof
from torchgraft.upgrade.migrating.spelling import Spelling
from torchgraft.upstream.shared_helpers import is_shared_helper
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.records import FileFormat, read_json

_RUN_FORMAT = FileFormat("run of a file")
# What an interrupted proof has done is kept after each such number of files.
_FILES_AT_A_TIME = 48


class Ending(StrEnum):
    """How a test ended, the worst first."""

    FAILED = "failed"
    SKIPPED = "skipped"
    OFF_DEVICE = "passed without the device"
    PASSED = "passed"  # and may have used the device
    ON_DEVICE = "passed on the device"


_RANK = {ending: rank for rank, ending in enumerate(Ending)}
Endings = dict[str, Ending]


@dataclass(frozen=True)
class _StoredRun:
    tests: Endings = field(default_factory=dict)


def _ending(result: Result) -> Ending:
    if result.outcome in PASSES:
        return {True: Ending.ON_DEVICE, False: Ending.OFF_DEVICE, None: Ending.PASSED}[
            result.used_device
        ]
    return Ending.FAILED if result.outcome in FAILURES else Ending.SKIPPED


def endings_of(results: Iterable[Result], device_type: str) -> Endings:
    """Returns how each test ended. One that ran under two names counts once, with its better end."""
    found: Endings = {}
    for result in results:
        name = canonical(result.id, device_type).replace("privateuse1", device_type)
        # A vendor's preamble may make torch take its device for CUDA too.
        name = variant_for(name, CUDA, device_type) or name
        found[name] = max(_ending(result), found.get(name, Ending.FAILED), key=_RANK.__getitem__)
    return found


def _under_old_names(
    before: Endings, after: Endings, device_type: str, spelling: Spelling
) -> Endings:
    """Returns the later endings, with each renamed test under its earlier name."""

    def plain(test_id: str) -> tuple[str, ...]:
        names = TestId.parse(test_id).names
        owner, *rest = generic_names(names, device_type) or names or [""]
        return tuple(map(spelling.neutral, (owner.removesuffix("Device"), *rest)))

    found, gone = dict(after), [name for name in before if name not in after]
    new = [
        name for name in after if name not in before and variant_device(name, device_type) != "cpu"
    ]
    for key in (spelling.neutral, plain):
        heirs = {key(name): name for name in new if name in found}
        for name in (
            name
            for name in gone
            if name not in found and variant_device(name, device_type) != "cpu"
        ):
            if heir := heirs.pop(key(name), None):
                found[name] = found.pop(heir)
    return found


def compared(before: Endings, after: Endings, device_type: str, spelling: Spelling) -> Proof:
    after = _under_old_names(before, after, device_type, spelling)
    wanted = Ending.OFF_DEVICE if device_type == "cpu" else Ending.ON_DEVICE

    def is_lost(name: str) -> bool:
        old, new = before[name], after.get(name, Ending.SKIPPED)
        if _RANK[old] <= _RANK[Ending.SKIPPED]:
            return False
        # A gate that was deleted by hand let the CPU's copy of a test for accelerators run.
        if new == Ending.SKIPPED and variant_device(name, device_type) == "cpu" != device_type:
            return False
        return _RANK[new] <= _RANK[Ending.SKIPPED] or (old, new) == (
            Ending.ON_DEVICE,
            Ending.OFF_DEVICE,
        )

    def counted(endings: Endings) -> set[str]:
        return {name for name, ending in endings.items() if ending == wanted}

    lost = list(filter(is_lost, before))
    failed = (name for name, ending in after.items() if ending == Ending.FAILED)
    return Proof(
        lost,
        gained=sorted(counted(after) - counted(before)),
        failing=[name for name in failed if before.get(name, Ending.SKIPPED) == Ending.SKIPPED],
        before=len(counted(before)),
        after=len(counted(after)),
        is_evidence=any(
            _RANK[each] > _RANK[Ending.SKIPPED] for each in (*before.values(), *after.values())
        ),
    )


class _Tree:
    """An adapted tree on disk, which knows what each of its test files depends on."""

    def __init__(self, root: Path, draft: Draft, contents: Mapping[str, bytes | None]) -> None:
        self.root, self._contents, self._upstream = root, contents, draft.places.upstream
        self._helpers = {Path(path).stem: path for path in draft.plan.shared_helpers}
        AdaptedTree(root).write(self._upstream, contents, draft.hand.tree.executable)
        self._dependencies = Dependencies(root)

    def _read(self, path: str) -> bytes:
        file = self.root / path if (self.root / path).is_file() else self._upstream / path
        return file.read_bytes() if file.is_file() else b""

    def needs(self, path: str) -> list[str]:
        """Returns the files of the tree that a test file may use, and those of torch's helpers."""
        found = self._dependencies.closure([path])
        for each in found:
            text = self._read(each) if each.endswith(".py") else b""
            named = (helper for stem, helper in self._helpers.items() if stem.encode() in text)
            found += [
                helper for helper in named if helper not in found and b"torch.testing" in text
            ]
        return found

    def digest(self, path: str) -> str:
        of_torch = (p for p in self._contents if p.startswith("torch/") and not is_shared_helper(p))
        used = sorted({*of_torch, *self.needs(path)})
        return cache_key(
            self._dependencies.digest(path), [(p, digest(self._read(p))) for p in used]
        )


def _tell(
    progress: Progress, start: float, part: float, share: float, outcomes: Mapping[str, int]
) -> None:
    progress(start + share * part, outcomes)


class Prover:
    """Proves a draft. It keeps each run of a file in `runs`, under all that the run depends on."""

    def __init__(self, draft: Draft, runner: TrialRunner, runs: Path, listener: Listener) -> None:
        self._draft, self._runner, self._runs, self._listener = draft, runner, runs, listener
        self._spelling = Spelling(draft.plan.vocabulary)
        self._device_type = runner.profile.device_type
        parts = device_fingerprint(runner.target, runner.profile, runner.simulation)
        self._setting = cache_key(sorted(parts.items()), runner.timeout)

    def _run(self, tree: _Tree, files: Mapping[str, Path], progress: Progress | None) -> None:
        runner = replace(self._runner, progress=progress)
        run = runner.run(tree.root, tree.root.with_name("results"), map(escape, files))
        if run.bad_devices:
            raise TorchgraftError(
                f"A device stopped working, so the runs prove nothing: {run.bad_devices[0].reason}. "
                "Mend it, and run the same command again."
            )
        results = by_file(run.tests)
        for path, stored in files.items():
            tests = endings_of(results.get(path, ()), self._device_type)
            write_file(stored, json.dumps({"version": _RUN_FORMAT.version, "tests": tests}))

    def _endings(self, tree: _Tree, paths: Sequence[str]) -> dict[str, Endings]:
        with self._listener.working("choosing the files to run"):
            keys = {
                path: cache_key(self._setting, path, tree.digest(path))
                for path in counting(paths, len(paths))
            }
        stored = {path: self._runs / f"{key}.json" for path, key in keys.items()}
        due = [path for path in paths if not stored[path].is_file()]
        with self._listener.testing() as progress:
            for start in range(0, len(due), _FILES_AT_A_TIME):
                some = due[start : start + _FILES_AT_A_TIME]
                of_all = progress and partial(
                    _tell, progress, start / len(due), len(some) / len(due)
                )
                self._run(tree, {path: stored[path] for path in some}, of_all)
        return {p: read_json(file, _StoredRun, _RUN_FORMAT).tests for p, file in stored.items()}

    def _functions(self, path: str, tests: Iterable[str]) -> set[str]:
        """Returns the functions that the rules changed and that gave these tests, as decisions name them."""
        output, neutral = self._draft.outputs.get(path), self._spelling.neutral
        by_name = {
            (owner, neutral(name)): str(TestId.of_dotted(path, function))
            for function, ids in (output.changed.items() if output else ())
            for owner, name in (("", *split_name(each))[-2:] for each in ids)
        }
        found = set()
        for names in filter(None, (TestId.parse(test.partition("[")[0]).names for test in tests)):
            owners = {*names[:-1], *(generic_names(names, self._device_type) or ())[:1]} or {""}
            # A generated test adds to its function's name, so the longest name that fits is the one.
            words = neutral(names[-1]).split("_")
            keys = (
                (each, "_".join(words[:n])) for n in range(len(words), 0, -1) for each in owners
            )
            found.update([by_name[key] for key in keys if key in by_name][:1])
        return found

    def _unchecked_moves(self, after: Mapping[str, Endings]) -> set[str]:
        """Returns the named tests that did not move, or did not pass on the device."""
        draft, shown = self._draft, set()
        for path in set(map(file_of, draft.named)) & after.keys():
            passed = (test for test, ending in after[path].items() if ending == Ending.ON_DEVICE)
            shown |= self._functions(path, passed)
        return draft.named - shown

    def _step_back(
        self, path: str, lost: Sequence[str], tree: _Tree, others: Collection[str]
    ) -> bool:
        """Takes the smallest step towards the hand patches. Returns False if none is left.

        `others` are the files that have just taken one. If this file uses any, that may be enough.
        """
        draft, needs = self._draft, [each for each in tree.needs(path) if each != path]
        if tests := self._functions(path, lost) - draft.held.keys():
            draft.hold(
                tests,
                f"it passed on {self._runner.profile.name} with the hand patch, and not with the rules",
            )
            return True
        why = f"{lost[0]} would be lost"
        return (
            any(each in others for each in needs)
            or draft.step_back(path, why)
            or any([draft.step_back(each, why) for each in needs])  # noqa: C419, as all must step
        )

    def prove(self, scratch: Path, shard: str = "") -> dict[str, Proof]:
        """Changes the draft until it loses no test, or has no step left. Returns each file's proof."""
        draft = self._draft
        by_hand = _Tree(scratch / "by-hand/tree", draft, draft.hand.tree.files)
        patched = {*draft.hand.tree.files, *draft.edited}
        paths = _of_shard(
            by_hand.root, [p for p in test_files(by_hand.root) if p in patched], shard
        )
        before = self._endings(by_hand, paths)
        once_lost: dict[str, dict[str, None]] = {path: {} for path in paths}
        draft.insist_on_moves(paths)
        while True:
            with self._listener.working("cutting the hand edits down"):
                draft.settle()
            tree = _Tree(scratch / "migrated/tree", draft, draft.contents())
            after = self._endings(tree, paths)
            proofs = {
                p: compared(before[p], after[p], self._device_type, self._spelling) for p in paths
            }
            losing = {path: proof.lost for path, proof in proofs.items() if proof.lost}
            unchecked = self._unchecked_moves(after)
            draft.give_up_moves(unchecked)
            stepped: list[str] = []
            # A file that others use comes before them.
            for path in sorted(losing, key=lambda each: len(tree.needs(each))):
                once_lost[path] |= dict.fromkeys(losing[path])
                if self._step_back(path, losing[path], tree, stepped):
                    stepped.append(path)
            if not (stepped or unchecked):
                break
        return {
            path: replace(
                proof, kept_for=[test for test in once_lost[path] if test not in proof.lost]
            )
            for path, proof in proofs.items()
        }


def _of_shard(tree: Path, paths: Sequence[str], shard: str) -> list[str]:
    """Deals out the files by their size, so that every machine makes the same choice."""
    index, count = parse_shard(shard or "1/1")
    weight = weights(tree, paths, {})
    return sorted(sorted(paths, key=lambda path: (-weight[path], path))[index - 1 :: count])
