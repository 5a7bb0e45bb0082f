"""Runs test functions, as the source names them, in a tree that is thrown away afterwards."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.backends.profile import Profile, load_profile
from torchgraft.ids import TestId, file_of
from torchgraft.listener import Progress
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.hunks import patched_by
from torchgraft.patching.patchset import PatchedTree, read_inside
from torchgraft.report.ids import generic_names
from torchgraft.report.results import Result, Run
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests
from torchgraft.simulator.launch import Simulation, is_simulated
from torchgraft.source.quick_scan import spelt_test_names
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.target import Target
from torchgraft.workspace.config import DEFAULT_TIMEOUT
from torchgraft.workspace.places import Places


@dataclass(frozen=True)
class TrialRunner:
    """Runs some tests of a tree on one backend, to find something out."""

    target: Target
    profile: Profile
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    progress: Progress | None = None
    simulation: Simulation = field(default_factory=Simulation)
    confinement: Confinement | None = None

    @property
    def is_simulated(self) -> bool:
        return is_simulated(self.target, self.profile)

    def confined(self, unconfined: bool = False) -> "TrialRunner":
        """Returns a runner with few variables, in a sandbox if the system has one and it is wanted."""
        confinement = Confinement.where_possible(self.profile, unconfined=unconfined)
        return replace(self, confinement=confinement)

    def on_cpu(self) -> "TrialRunner":
        return replace(self, profile=load_profile("cpu"), simulation=Simulation())

    def run(
        self, tree: Path, out: Path, selectors: Iterable[str], watch: Iterable[str] = ()
    ) -> Run:
        request = RunRequest(
            tree=tree,
            target=self.target,
            profile=self.profile,
            out=out,
            selectors=tuple(selectors),
            timeout=self.timeout,
            jobs=self.jobs,
            **vars(self.simulation),
            watch=tuple(watch),
            always_replaces=True,
            keeps_account=False,
            confinement=self.confinement,
        )
        run = run_tests(request, self.progress)
        if run.incomplete:
            raise KeyboardInterrupt
        return run


class ScratchTree:
    """Upstream's tests with the standing patches, and others in their place."""

    def __init__(self, places: Places, root: Path) -> None:
        self.root, self._upstream = root, places.upstream
        self._standing = PatchedTree(places.upstream)
        self._standing.apply_set(PatchSet.of(places))

    def write(self, patches: Mapping[str, bytes]) -> None:
        """Writes the tree with a patch for each of these paths. An empty one gives upstream's file."""
        contents = {
            path: patched_by(read_inside(self._upstream, path) or b"", patch)
            for path, patch in patches.items()
            if patch or (self._upstream / path).exists()
        }
        AdaptedTree(self.root).write(self._upstream, self._standing.files | contents, {})


def selectors_of(test_id: str) -> Iterator[str]:
    """Yields selectors for all that a test function generates. It is no error if that is nothing."""
    test = TestId.parse(test_id)
    classes = (f"{name}*" for name in test.names[:-1])  # torch adds the device to their names
    stem = str(TestId(test.file, (*classes, test.test)))
    yield from (f"{stem}_*", stem if "*" in stem else f"{stem}*")


def _source_ids(result: Result, defined: Collection[str], device_type: str) -> set[str]:
    # Generated tests add to their function's name, so the longest name that fits is the one.
    names = TestId.parse(result.id.partition("[")[0]).names
    words = names[-1].split("_")
    starts = ("_".join(words[:length]) for length in range(len(words), 0, -1))
    own = next((name for name in starts if name in defined), None)
    if not own:
        return set()
    classes = {*names[:-1], *(generic_names(names, device_type) or ())[:1]}
    tests = [TestId(result.path, (owner, own)) for owner in classes]
    return set(map(str, tests or [TestId(result.path, (own,))]))


def by_function(run: Run, tree: Path, ids: Iterable[str]) -> Mapping[str, list[Result]]:
    """Returns the results of each test function. A fault of the whole file counts for all of them."""
    found: dict[str, list[Result]] = {test_id: [] for test_id in ids}
    paths = {result.path for result in run.tests}
    defined = {path: spelt_test_names((tree / path).read_bytes()) for path in paths}
    device_type = run.setting.device_type or "npu"
    for result in run.tests:
        if result.test_id.is_whole_file:
            owners = {each for each in found if file_of(each) == result.path}
        else:
            owners = found.keys() & _source_ids(result, defined[result.path], device_type)
        for owner in owners:
            found[owner].append(result)
    return found


def is_for_cpu(result: Result) -> bool:
    names = result.test_id.names
    return bool(generic_names(names)) and names[0].endswith(("CPU", "META"))


def without_cpu_copies(results: Sequence[Result]) -> list[Result]:
    """Drops the CPU's copy of a test, unless it is alone. Upstream makes one for each device."""
    return [result for result in results if not is_for_cpu(result)] or list(results)
