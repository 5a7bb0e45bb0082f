"""Replays real commits with `pick`, beside `git cherry-pick` on the patch files.

python benchmarks/pick_commits.py REPOSITORY BRANCH FOLDER OLD NEW [--seed N] [--count N]
                                  [--start N] [--into BRANCH]

BRANCH of REPOSITORY keeps patches for the tests in OLD, in FOLDER. Each drawn commit is picked into
a set for NEW that was upgraded from the state before it. That must give the tree that upgrading
the state after it gives. Only the patches of the commit's files are upgraded.

With --into, the sets are those of another branch, whose patches are for NEW. A commit is picked
into the state before the commit that has its subject there, and must give that commit's tree.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from timing import IDENTITY, TORCHGRAFT
from torchgraft import Project
from torchgraft.patching.folder import PATCH_SUFFIXES, PatchSet, patched_paths
from torchgraft.patching.patchset import PatchedTree, read_inside
from torchgraft.upgrade.picking.commits import Commit, Repository

MOST_PATCHES = 30  # a commit with more is an import of a whole set
RIGHT, BY_HAND, WRONG = "right", "needs hand work", "another tree with status 0"
BROKEN, UNJUDGED = "status 0, and a patch does not apply", "status 0, with no tree to compare"
NO_SET = "not tried, as the set before it has a conflict"
Patches = dict[str, bytes]


def git(folder: Path, *words: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    command = ["git", *IDENTITY, *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=check)


def write_set(folder: Path, patches: Patches) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, text in patches.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text)
    return folder


def read_set(folder: Path) -> Patches:
    return {name: (folder / name).read_bytes() for name in PatchSet(folder).names()}


@dataclass
class Replay:
    clone: Path  # it has the repository's objects, and no files
    folder: str
    old: Path
    new: Path

    def __post_init__(self) -> None:
        self.git, self.scratch = Repository(self.clone), self.clone.with_name("scratch")

    def history(self, tip: str) -> list[Commit]:
        """Returns the commits that change patches."""
        commits = self.git.listed([tip], "--do-walk", "--first-parent", "--min-parents=1")
        own = git(self.clone, "rev-list", "--first-parent", tip, "--", self.folder).stdout.split()
        commits = [each for each in commits if each.id in own]
        changed = self.git.changed_files(commits)

        def patches(commit: Commit) -> int:
            names = (name for name in changed[commit.id] if name.startswith(f"{self.folder}/"))
            return sum(name.endswith(PATCH_SUFFIXES) for name in names)

        return [each for each in commits if 0 < patches(each) <= MOST_PATCHES]

    def sides(self, commit: Commit, paths: set[str]) -> list[Patches]:
        """Returns the patches of some files before a commit and after it. It adds its own to `paths`."""
        listings = (self.git.listing(each, self.folder) for each in (commit.parents[0], commit.id))
        sides = [
            self.git.contents({n: blob for n, blob in each.items() if n.endswith(PATCH_SUFFIXES)})
            for each in listings
        ]
        if not paths:
            paths |= {
                p for each in sides[0].items() ^ sides[1].items() for p in patched_paths(*each)
            }
        words = [Path(path).name.encode() for path in paths]
        return [
            {
                name: text
                for name, text in side.items()
                if any(word in text for word in words) and paths & {*patched_paths(name, text)}
            }
            for side in sides
        ]

    def upgraded(self, patches: Patches) -> Patches | None:
        old, out = write_set(self.scratch / "old", patches), write_set(self.scratch / "out", {})
        done = Project(self.scratch).upgrade(from_=self.old, to=self.new, patches=old, out=out)
        return read_set(out) if done.ok else None

    def tree(self, patches: Patches | None) -> dict[str, bytes | None] | None:
        """Returns the files that a set changes, or None if it does not apply."""
        tree = PatchedTree(self.new)
        applied = tree.apply_set(PatchSet(write_set(self.scratch / "tried", patches or {})))
        if patches is None or any(each.error for each in applied):
            return None
        return {p: text for p, text in tree.files.items() if text != read_inside(self.new, p)}

    def verdict(self, status: int, folder: Path, wanted: Patches | None) -> str:
        if status:
            return BY_HAND
        found, expected = self.tree(read_set(folder)), self.tree(wanted)
        if found is None or expected is None:
            return BROKEN if found is None else UNJUDGED
        return RIGHT if found == expected else WRONG

    def pick(self, commit: Commit, start: Patches, wanted: Patches | None) -> tuple[str, float]:
        folder = write_set(self.clone / self.folder, start)
        command = [*TORCHGRAFT, "pick", commit.id, "--from", self.old, "--to", self.new]
        command += ["--patches", folder]
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds, first = time.perf_counter() - began, read_set(folder)
        verdict = self.verdict(done.returncode, folder, wanted)
        if not done.returncode:
            again = subprocess.run(command, capture_output=True, check=False)
            if again.returncode or read_set(folder) != first:
                verdict = "a second pick does something"
        details = commit.short if verdict == RIGHT else done.stdout + done.stderr
        print(f"{verdict}: {details}", flush=True)
        return verdict, seconds

    def cherry_pick(self, sides: list[Patches], start: Patches, wanted: Patches | None) -> str:
        """Gives git only the commit's change of the patch files."""
        root = write_set(self.scratch / "peer", {})
        git(root, "init")
        for patches in (*sides, start):
            write_set(root / "set", patches)
            git(root, "add", "--all")
            git(root, "commit", "--allow-empty", "--message", "patches")
        status = git(root, "cherry-pick", "--no-commit", "HEAD~1", check=False).returncode
        return self.verdict(status, root / "set", wanted)


def main(given: argparse.Namespace, clone: Path) -> int:
    objects = git(given.repository, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    git(clone, "init")
    (clone / ".git/objects/info/alternates").write_text(objects.stdout)
    replay = Replay(clone, given.folder, given.old, given.new)
    commits, others = (
        replay.history(git(given.repository, "rev-parse", name).stdout.strip()) if name else []
        for name in (given.branch, given.into)
    )
    twins = {each.subject: each for each in others if each not in commits}
    if given.into:
        commits = [each for each in commits if each.subject in twins and each not in others]
    random.Random(given.seed).shuffle(commits)
    drawn = commits[given.start :][: given.count]
    ours, peer, times = Counter[str](), Counter[str](), []
    for commit in drawn:
        sides = replay.sides(commit, paths := set[str]())
        start, wanted = (
            replay.sides(twins[commit.subject], paths) if twins else map(replay.upgraded, sides)
        )
        if start is None:
            print(f"{NO_SET}: {commit.short} {commit.subject}")
            ours[NO_SET] += 1
            continue
        verdict, seconds = replay.pick(commit, start, wanted)
        ours[verdict] += 1
        peer[verdict := replay.cherry_pick(sides, start, wanted)] += 1
        print(f"  git cherry-pick: {verdict}", flush=True)
        times.append(seconds)
    print(f"{len(drawn)} of {len(commits)} commits, seed {given.seed}, from number {given.start}")
    print(f"pick: {dict(ours)}\ngit cherry-pick: {dict(peer)}")
    print(f"pick takes {median(times or [0]):.2f} s for the median commit")
    return bool(not twins and (ours[RIGHT] < 0.9 * len(times) or ours[WRONG] or ours[BROKEN]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("repository", "branch", "folder", "old", "new"):
        is_name = argument in ("branch", "folder")
        parser.add_argument(argument, type=str if is_name else lambda text: Path(text).absolute())
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--start", type=int, default=0, help="pass over that many of the draw")
    parser.add_argument("--into", metavar="BRANCH")
    with tempfile.TemporaryDirectory() as name:
        # No resolution that the user has stored may help.
        os.environ["XDG_STATE_HOME"] = os.environ["TORCHGRAFT_CACHE"] = name
        sys.exit(main(parser.parse_args(), write_set(Path(name, "clone"), {})))
