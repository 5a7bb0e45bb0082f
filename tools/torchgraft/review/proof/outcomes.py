"""Runs the two versions of the touched files, and keeps what each test did."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torchgraft.ids import TestId
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.report.results import FAILURES, PASSES, Result
from torchgraft.review.touched_tests import TouchedFile, TouchedTest
from torchgraft.run.trials import (
    TrialRunner,
    by_function,
    is_for_cpu,
    selectors_of,
    without_cpu_copies,
)
from torchgraft.target.torchgraft_target.messages import ASSERTIONS
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.upstream_layout import is_under, test_folders

_UNMATCHED_REFUSAL = re.compile(
    r'"(?P<pattern>.*)" does not match ".*(?P<start>Could not run .* from the \'\w*?)'
    r"(?:PrivateUse1|XPU)' backend"
)


def _expects_cudas_name(result: Result) -> bool:
    """Whether the test awaits the refusal of an op, but with CUDA's name in it.

    The simulator calls each such refusal its limit. Here the test says that CUDA lacks the op too.
    """
    found = _UNMATCHED_REFUSAL.search(result.message)
    try:
        return bool(found and re.search(found["pattern"], f"{found['start']}CUDA' backend"))
    except re.error:
        return False


@dataclass(frozen=True)
class Outcomes:
    """Of all that is generated from one test function, on one backend."""

    results: Sequence[Result] = ()
    cpu_copies: Sequence[Result] = ()  # they are among the `results` only if there is no other

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Outcomes":
        return cls(without_cpu_copies(results), list(filter(is_for_cpu, results)))

    @property
    def has_only_cpu_copies(self) -> bool:
        return bool(self.results) and len(self.results) == sum(map(is_for_cpu, self.results))

    @property
    def failure(self) -> Result | None:
        failed = (each for each in self.results if each.outcome in FAILURES)
        return next((r for r in failed if not r.simulator_limit or _expects_cudas_name(r)), None)

    @property
    def passes(self) -> bool:
        outcomes = {each.outcome for each in self.results}
        return not outcomes.isdisjoint(PASSES) and outcomes.isdisjoint(FAILURES)

    @property
    def is_skipped(self) -> bool:
        return {each.outcome for each in self.results} == {"skipped"}

    @property
    def stays_on_the_cpu(self) -> bool:
        return self.passes and all(each.used_device is False for each in self.results)

    @property
    def assertions(self) -> int | None:
        counts = [int(each.called) for each in self.results if each.called.isdecimal()]
        return max(counts) if counts and self.passes else None


@dataclass(frozen=True)
class BeforeAndAfter:
    before: Outcomes
    after: Outcomes

    def cpu_copies_that_passed(self) -> Iterator["BeforeAndAfter"]:
        """Yields each such copy that is still made, on its own."""
        passed = {each.id: each for each in self.before.cpu_copies if each.outcome in PASSES}
        for now in self.after.cpu_copies:
            if now.id in passed:
                yield BeforeAndAfter(Outcomes([passed[now.id]]), Outcomes([now]))


class Compared(NamedTuple):
    """The runs of one test. `cpu` is None for a change that is for one vendor."""

    file: TouchedFile
    test: TouchedTest
    sim: BeforeAndAfter
    cpu: BeforeAndAfter | None


ByTest = dict[tuple[TouchedFile, TouchedTest], Outcomes]


def write_loose_file(file: Path, content: bytes, tree: Path) -> str:
    """Copies a file of no release into `tree`, with those that it may import. Returns its path."""
    for other in file.absolute().parent.glob("*.py"):
        if other.is_file() and not other.is_symlink():  # a link may lead to any file of the user's
            write_file(tree / "test" / other.name, other.read_bytes())
    write_file(tree / "test" / file.name, content)
    return f"test/{file.name}"


class Versions:
    """Two trees. `helpers` are the other files that the change gives new contents."""

    def __init__(
        self,
        scratch: Path,
        upstream: Path | None,
        helpers: Mapping[str, bytes],
        standing: Mapping[str, bytes],
    ) -> None:
        """`standing` has the files that patches outside the change give to both trees."""
        self._scratch, self._upstream, self._helpers = scratch, upstream, helpers
        self._standing = standing

    def _is_in_release(self, file: TouchedFile) -> bool:
        return bool(self._upstream and is_under(file.path, test_folders(self._upstream)))

    def batches(self, files: Sequence[TouchedFile]) -> list[list[TouchedFile]]:
        """Groups the files that can lie in one tree, so that torch is started once for them."""
        shared: list[dict[str, TouchedFile]] = []
        for file in filter(self._is_in_release, files):
            if all(file.path in batch for batch in shared):
                shared.append({})
            next(batch for batch in shared if file.path not in batch)[file.path] = file
        loose = ([file] for file in files if not self._is_in_release(file))
        return [*(list(batch.values()) for batch in shared), *loose]

    def _run(self, batch: Sequence[TouchedFile], runner: TrialRunner, *, old: bool) -> ByTest:
        """Runs the touched tests in one version of these files."""
        texts = {file: text for file in batch if (text := file.before if old else file.after)}
        if not texts:
            return {}
        tree, paths = self._scratch / ("before" if old else "after"), {f: f.path for f in texts}
        if self._upstream and self._is_in_release(batch[0]):
            files = {**self._standing, **({} if old else self._helpers)}
            files |= {file.path: text for file, text in texts.items()}
            AdaptedTree(tree).write(self._upstream, files, {})
        else:
            tree = Path(tempfile.mkdtemp(dir=self._scratch))
            paths = {f: write_loose_file(Path(f.path), text, tree) for f, text in texts.items()}
        ids = {
            (file, test): str(TestId.of_dotted(path, test.old_name if old else test.name))
            for file, path in paths.items()
            for test in file.tests
        }
        selectors = [each for test in ids.values() for each in selectors_of(test)]
        run = runner.run(tree, self._scratch / "results", selectors, [ASSERTIONS])
        found = by_function(run, tree, ids.values())
        return {key: Outcomes.of(found[test]) for key, test in ids.items()}

    def compared(self, batch: Sequence[TouchedFile], runner: TrialRunner) -> Iterator[Compared]:
        """Runs the touched tests in both versions, and those for any accelerator on the CPU too."""
        after, before = (self._run(batch, runner, old=old) for old in (False, True))
        cpu = runner.on_cpu()
        cpu_after = self._run([file for file in batch if file.is_neutral], cpu, old=False)
        # How it was on the CPU matters only for a test that fails there, or is gone.
        doubtful = (
            key[0] for key, now in cpu_after.items() if now.failure or not after[key].results
        )
        cpu_before = self._run(list(dict.fromkeys(doubtful)), cpu, old=True)
        for key, now in after.items():
            on_cpu = cpu_after.get(key)
            yield Compared(
                *key,
                BeforeAndAfter(before.get(key, Outcomes()), now),
                BeforeAndAfter(cpu_before.get(key, Outcomes()), on_cpu) if on_cpu else None,
            )
