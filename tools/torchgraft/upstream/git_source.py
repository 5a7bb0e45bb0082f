"""Upstream's tests from a git repository, sparse and shallow."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.patching.diffs.git import run_git
from torchgraft.target.torchgraft_target.pytest_config import PYTEST_FILES
from torchgraft.workspace.extras import EXTRAS
from torchgraft.workspace.upstream_layout import USUAL_FOLDERS, is_other_project, test_folders

UPSTREAM_URL = "https://github.com/pytorch/pytorch.git"


def without_credentials(text: str) -> str:
    """Removes tokens from URLs, as locks are committed and messages are logged."""
    return re.sub(r"(https?://)[^/@\s]+@", r"\1", text)


def is_commit(release: str) -> bool:
    return re.fullmatch(r"[0-9a-fA-F]{7,64}", release) is not None


def _run(folder: Path, url: str, *arguments: str) -> str:
    as_stored = ("-c", "core.autocrlf=false", "-c", "core.eol=lf")
    status, output, errors = run_git(folder, *as_stored, *arguments, user_config=True)
    if status:
        cause = " ".join(errors.split()) or f"git ended with status {status}"
        raise TorchgraftError(without_credentials(f"{url}: cannot be fetched: {cause}"))
    return os.fsdecode(output).strip()


def _resolve(folder: Path, url: str, release: str) -> str:
    """Returns the full ref, or the commit, that a release name stands for."""
    listing = _run(folder, url, "ls-remote", "--heads", "--tags", "origin")
    refs = {line.split("\t")[1]: line.split("\t")[0] for line in listing.splitlines()}
    for ref in (f"tags/v{release}", f"tags/{release}", f"heads/{release}", f"heads/v{release}"):
        if f"refs/{ref}" in refs:
            return f"refs/{ref}"
    if is_commit(release):
        if len(release) in (40, 64):
            return release.lower()
        tips = {commit for commit in refs.values() if commit.startswith(release.lower())}
        if len(tips) == 1:
            return tips.pop()
        hint = " A server gives out a commit by its full hash only."
    else:
        names = [ref.split("/", 2)[2] for ref in refs if not ref.endswith("^{}")]
        hint = did_you_mean(release, names) or f" It has, among others: {', '.join(names[-8:])}."
    raise TorchgraftError(f"{without_credentials(url)} has no branch or tag {release!r}.{hint}")


def check_out(
    url: str, release: str, commit: str | None, folder: Path, named: Sequence[str] = ()
) -> tuple[str, str]:
    """Fills `folder` with the tests and their extras, at `commit` or else at the release's tip.

    Returns ref and commit.
    """
    _run(folder, url, "init", "--quiet")
    _run(folder, url, "remote", "add", "--", "origin", url)
    names = (*(named or USUAL_FOLDERS), "version.txt", "setup.py", *EXTRAS, *PYTEST_FILES)
    paths = (f"/{Path(name).as_posix()}" for name in names)
    _run(folder, url, "sparse-checkout", "set", "--no-cone", *paths)
    wanted = commit or _resolve(folder, url, release)
    _run(folder, url, "fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", wanted)
    _run(folder, url, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    if is_other_project(folder, named) or not test_folders(folder, named):
        _run(folder, url, "sparse-checkout", "disable")
    return wanted, _run(folder, url, "rev-parse", "HEAD")
