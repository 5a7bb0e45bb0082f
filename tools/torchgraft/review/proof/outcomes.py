"""Runs the two versions of one file, and keeps what each test did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.ids import TestId
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.report.results import FAILURES, PASSES, Result
from torchgraft.review.touched_tests import TouchedFile
from torchgraft.run.trials import TrialRunner, by_function, selectors_of, without_cpu_copies
from torchgraft.target.torchgraft_target.messages import ASSERTIONS
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.upstream_layout import is_under, test_folders


@dataclass(frozen=True)
class Outcomes:
    """Of all that is generated from one test function, on one backend."""

    results: Sequence[Result] = ()

    @property
    def failure(self) -> Result | None:
        return next(
            (r for r in self.results if r.outcome in FAILURES and not r.simulator_limit), None
        )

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

    def _tree(self, name: str, file: TouchedFile, files: Mapping[str, bytes]) -> tuple[Path, str]:
        """Writes a tree with these files. Returns it, and the path of `file` in it."""
        if self._upstream and is_under(file.path, test_folders(self._upstream)):
            AdaptedTree(self._scratch / name).write(self._upstream, {**self._standing, **files}, {})
            return self._scratch / name, file.path
        tree = self._scratch / f"{name}-{len(list(self._scratch.iterdir()))}"
        return tree, write_loose_file(Path(file.path), files[file.path], tree)

    def _run(
        self, tree: Path, path: str, names: Sequence[str], runner: TrialRunner
    ) -> list[Outcomes]:
        ids = [str(TestId.of_dotted(path, name)) for name in names]
        selectors = [each for test in ids for each in selectors_of(test)]
        run = runner.run(tree, self._scratch / "results", selectors, [ASSERTIONS])
        found = by_function(run, tree, ids)
        return [Outcomes(without_cpu_copies(found[test])) for test in ids]

    def compared(self, file: TouchedFile, runner: TrialRunner) -> list[BeforeAndAfter]:
        """Runs the file's touched tests in both of its versions."""
        tree, path = self._tree("after", file, {**self._helpers, file.path: file.after})
        after = self._run(tree, path, [test.name for test in file.tests], runner)
        before = [Outcomes()] * len(after)
        if file.before is not None:
            tree, path = self._tree("before", file, {file.path: file.before})
            before = self._run(tree, path, [test.old_name for test in file.tests], runner)
        return list(map(BeforeAndAfter, before, after))
