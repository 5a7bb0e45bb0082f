"""What `review` needs of the other parts: a vocabulary, an upstream folder, and the simulator."""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from torchgraft.backends.vocabulary import Vocabulary, load_vocabulary
from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.report.findings import Finding, Review
from torchgraft.review.engine import all_checks, read_input
from torchgraft.review.inputs import Input
from torchgraft.review.stacking import tree_under
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.places import check_upstream
from torchgraft.workspace.releases import folder_name, torch_version, version_of

if TYPE_CHECKING:
    from torchgraft.run.trials import TrialRunner


def review_vocabulary(
    workspace: Workspace | None,
    backend: str | None = None,
    upstream: Path | None = None,
    release: str | None = None,
) -> Vocabulary:
    """It knows the built-in backends, the workspace's own, and `backend`: a name or a profile."""
    version = torch_version(upstream, release) if upstream else version_of(release or "")
    if not workspace:
        return load_vocabulary(backend, None, version)
    return load_vocabulary(backend or workspace.config.backend, workspace.profiles, version)


def release_of_branch(branch: str) -> str | None:
    """2.7.1 for `v2.7.1`, and for `v2.7.1-7.2.0`."""
    found = re.search(r"(?<![\d.])(\d+\.\d+)(\.\d+)?", branch)
    return found[1] + (found[2] or ".0") if found else None


def release_of_paths(workspace: Workspace | None, paths: Sequence[Path]) -> str | None:
    """The release whose patches these are, if they are all under one."""
    if not workspace:
        return None
    root = (workspace.root / "patches").resolve()
    inside = (path for path in map(Path.resolve, paths) if path.is_relative_to(root))
    folders = {path.relative_to(root).parts[:1] for path in inside}
    return next(iter(folders.pop()), None) if len(folders) == 1 else None


def find_upstream(
    workspace: Workspace | None, release: str | None, source: str | None
) -> tuple[Path | None, str]:
    """The folder, or else why there is none. Only `source`, from the command line, is ever fetched."""
    if source and release:
        from torchgraft.upstream.fetch import fetch_tree  # slow to import

        try:
            return fetch_tree(release, source), ""
        except TorchgraftError as error:
            return None, f"The tests of {release} cannot be had: {error}"
    if workspace and (release or workspace.config.release):
        with contextlib.suppress(TorchgraftError):
            name = next(
                (n for n in workspace.config.releases if folder_name(n) == release), release
            )
            return check_upstream(workspace.release(name).upstream), ""
    missing = f"The tests of {release or 'the release'} are not at hand."
    return None, f"{missing} Pass --upstream, or --release with --source."


def installed_torch(
    workspace: Workspace | None, release: str | None, python: str | None
) -> Path | None:
    """Returns the folder that the release's torch is installed in, if that is known with no download."""
    if not (python or workspace):
        return None
    from torchgraft.upstream.interpreters import present_python  # these are slow to import
    from torchgraft.upstream.target import find_python, inspect_target

    with contextlib.suppress(TorchgraftError):  # the usual meanings of the helpers' names then hold
        own = (
            find_python(python)
            if python
            else workspace and present_python(workspace.release(release))
        )
        return inspect_target(own).torch_folder.parent if own else None
    return None


def _write_patched_tree(patch: Input, upstream: Path, tree: Path) -> None:
    from torchgraft.patching.adapted_tree import AdaptedTree
    from torchgraft.patching.diffs.reader import parse_patch

    patched = tree_under(patch, upstream)
    patched.apply_patch(patch.name, parse_patch(patch.content))
    AdaptedTree(tree).write(upstream, patched.files, patched.executable)


def _fails(test: TestId, tree: Path, runner: "TrialRunner", out: Path) -> bool | None:
    """None if the test did not run."""
    from torchgraft.report.results import FAILURES, Outcome

    ran = [
        result
        for result in runner.run(tree, out, [str(test)]).tests
        if not result.test_id.is_whole_file
        and result.outcome not in (Outcome.SKIPPED, Outcome.ERROR)
        and not result.simulator_limit
    ]
    return any(result.outcome in FAILURES for result in ran) if ran else None


def confirm(
    review: Review,
    inputs: Sequence[Input],
    upstream: Path | None,
    vocabulary: Vocabulary,
    simulator: "TrialRunner",
) -> Review:
    """Runs each test that a finding says will fail. This executes the code."""
    from torchgraft.review.proof.outcomes import write_loose_file
    from torchgraft.review.simulated_device import device_of, runner_for, why_not_run

    by_name = {each.name: each for each in inputs}
    failing_checks = {each.name for each in all_checks() if each.fails_when_run} - {"not-on-device"}

    notes = list(review.notes)

    def tried(finding: Finding, scratch: Path) -> Finding:
        test = TestId.of_dotted(finding.path, finding.shown_by or finding.test or "")
        if finding.check not in failing_checks or not test.test.startswith("test"):
            return finding
        files = read_input(by_name[finding.file], upstream, vocabulary)
        subject = next((each.subject for each in files if each.path == finding.path), None)
        if not subject:
            return finding
        if not (runner := runner_for(device := device_of(subject), simulator)):
            notes.append(why_not_run(device))
            return finding
        if not finding.patch:
            file, tree = Path(finding.path), Path(tempfile.mkdtemp(dir=scratch))
            test = replace(test, file=write_loose_file(file, by_name[finding.file].content, tree))
        elif upstream:
            tree = scratch / "tree"
            _write_patched_tree(by_name[finding.patch], upstream, tree)
        else:
            return finding
        return replace(finding, confirmed=_fails(test, tree, runner, scratch / "results"))

    with tempfile.TemporaryDirectory() as scratch:
        findings = [tried(each, Path(scratch)) for each in review.findings]
    return replace(review, findings=findings, notes=list(dict.fromkeys(notes)))
