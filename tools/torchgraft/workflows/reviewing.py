"""What `review` needs of the other parts: an upstream folder, and the simulator for `--confirm`."""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.findings import Finding, Review
from torchgraft.review.engine import Input
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.places import check_upstream
from torchgraft.workspace.releases import folder_name

# What these checks find shows when the test runs.
_RAISING = (
    "mixed-devices",
    "misplaced-move",
    "numpy-on-device",
    "lost-leaf",
    "undefined-name",
    "gate-mismatch",
    "device-comparison",
)


def release_of_branch(branch: str) -> str | None:
    """2.7.1 for `v2.7.1`, and for `v2.7.1-7.2.0`."""
    found = re.search(r"(?<![\d.])(\d+\.\d+)(\.\d+)?", branch)
    return found[1] + (found[2] or ".0") if found else None


def release_of_paths(workspace: Workspace | None, paths: Sequence[Path]) -> str | None:
    """The release whose patches these are, if they are all under one."""
    root = (workspace.root / "patches").resolve() if workspace else None
    inside = [
        path.resolve().relative_to(root).parts[:1]
        for path in paths
        if root and path.resolve().is_relative_to(root)
    ]
    return inside[0][0] if inside and len(set(inside)) == 1 and inside[0] else None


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
    return (
        None,
        f"The tests of {release or 'the release'} are not at hand. Pass --upstream, or --release with --source.",
    )


def confirm(
    review: Review,
    inputs: Sequence[Input],
    upstream: Path | None,
    python: str | None,
    release: str | None,
) -> Review:
    """Runs each test that a finding says will fail, on the simulator. This executes the code."""
    from torchgraft.backends.profile import load_profile
    from torchgraft.patching.adapted_tree import AdaptedTree
    from torchgraft.patching.patchset import PatchedTree
    from torchgraft.patching.reader import parse_patch
    from torchgraft.report.results import FAILURES
    from torchgraft.run.runner import RunRequest, run_tests
    from torchgraft.workflows.running import choose_target

    target, by_name = (
        choose_target(Workspace.find(), release, python),
        {each.name: each for each in inputs},
    )

    def tried(finding: Finding, scratch: Path) -> Finding:
        is_test = (finding.test or "").rpartition(".")[2].startswith("test")
        if finding.check not in _RAISING or not is_test or (finding.patch and not upstream):
            return finding
        tree, path = Path(finding.path).absolute().parent, Path(finding.path).name
        if finding.patch and upstream:
            patched, tree, path = PatchedTree(upstream), scratch / "tree", finding.path
            patched.apply_patch(finding.patch, parse_patch(by_name[finding.patch].content))
            AdaptedTree(tree).write(upstream, patched.files, patched.executable)
        selector = f"{path}::{(finding.test or '').replace('.', '::')}"
        run = run_tests(
            RunRequest(tree, target, load_profile("sim"), scratch / "results", (selector,))
        )
        ran = [
            test
            for test in run.tests
            if "::" in test.id
            and test.outcome not in ("skipped", "error")
            and not test.simulator_limit
        ]
        return replace(
            finding, confirmed=any(test.outcome in FAILURES for test in ran) if ran else None
        )

    with tempfile.TemporaryDirectory() as scratch:
        return replace(review, findings=[tried(each, Path(scratch)) for each in review.findings])
