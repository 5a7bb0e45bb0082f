"""Reads commits, and folders as they were in them, from the git repository that holds a set."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.git import run_git

_LINK, _DEEPEST_LINK = b"120000", 8


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    written: str  # the author's date, which a rebase keeps
    subject: str

    @property
    def short(self) -> str:
        return self.id[:9]


class Repository:
    def __init__(self, folder: Path) -> None:
        self.root = next(each for each in (folder, *folder.absolute().parents) if each.is_dir())
        advice = "pick reads its commits from the git repository that holds the patches"
        top = self._git("rev-parse", "--show-toplevel", advice=advice)
        self.root = Path(os.fsdecode(top.removesuffix(b"\n")))
        self._blobs: dict[bytes, bytes] = {}

    def _git(self, *arguments: str, stdin: bytes = b"", advice: str = "Try: git fetch") -> bytes:
        status, output, errors = run_git(self.root, *arguments, user_config=True, stdin=stdin)
        if status:
            cause = errors.partition("\n")[0].removeprefix("fatal: ").removesuffix(".")
            raise TorchgraftError(f"{self.root}: git says: {cause}. {advice}.")
        return output

    def name(self, path: Path) -> str:
        """Returns the path by which git knows a file or folder."""
        if not path.resolve().is_relative_to(self.root):
            raise TorchgraftError(f"{path} is not in {self.root}, the repository of the commits.")
        return path.resolve().relative_to(self.root).as_posix()

    def listed(self, revisions: Sequence[str], *flags: str) -> list[Commit]:
        """Returns what `git rev-list` makes of the revisions, with no ancestors of a plain one."""
        form = ("--no-walk=unsorted", "--no-commit-header", "--format=%H%x00%P%x00%at%x00%s")
        advice = "Name commits or ranges of this repository, and fetch their branch first"
        words = ("rev-list", *form, *flags, "--end-of-options", *revisions, "--")
        lines = self._git(*words, advice=advice).split(b"\n")[:-1] if revisions else []
        rows = (line.decode(errors="replace").split("\0") for line in lines)
        return [Commit(name, parents.split(), *rest) for name, parents, *rest in rows]

    def commits(self, revisions: Sequence[str]) -> list[Commit]:
        """Returns the commits in the given order, and those of a range from the oldest.

        A merge stands for all that it brought in. In a range, one that only brought in excluded
        commits is left out.
        """
        excludes = any(each.startswith("^") for each in revisions)
        found: dict[str, Commit] = {}
        for group in [revisions] if excludes else [[each] for each in revisions]:
            listed = self.listed(group)
            within = {each.id for each in listed}
            is_range = excludes or ".." in group[0]
            for each in self.listed(group, "--first-parent", "--reverse") if is_range else listed:
                if not (is_range and each.parents[1:]) or within & {*each.parents[1:]}:
                    found[each.id] = each
        for root in (each for each in found.values() if not each.parents):
            if b"\nparent " in self._git("cat-file", "commit", root.id).partition(b"\n\n")[0]:
                raise TorchgraftError(
                    f"{self.root} is shallow, and lacks what came before {root.short}. "
                    "Try: git fetch --unshallow"
                )
        return list(found.values())

    def changed_files(self, commits: Sequence[Commit]) -> dict[str, list[str]]:
        """Returns, by its id, the files in which each commit differs from its first parent."""
        asked = "".join(" ".join((each.id, *each.parents[:1])) + "\n" for each in commits)
        flags = ("--stdin", "-r", "-z", "--root", "--name-only")
        changed: dict[str, list[str]] = {each.id: [] for each in commits}
        files: list[str] = []
        for word in self._git("diff-tree", *flags, stdin=asked.encode()).split(b"\0")[:-1]:
            if (name := os.fsdecode(word)) in changed:
                files = changed[name]
            else:
                files.append(name)
        return changed

    def _objects(self, places: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
        """Returns the id and kind of what some commits have at some paths. It follows links."""
        names = [f"{commit}:{'' if path == '.' else path}\n" for commit, path in places]
        flags = ("--batch-check", "--follow-symlinks")
        rows = self._git("cat-file", *flags, stdin=os.fsencode("".join(names))).split(b"\n")
        return [(row[0], row[1]) for row in map(bytes.split, rows) if row[1:]]

    def has(self, commits: Iterable[Commit], path: str) -> bool:
        """Tells whether a file or folder is there before or after any of the commits."""
        places = ((name, path) for each in commits for name in (each.id, *each.parents[:1]))
        return any(kind in (b"tree", b"blob") for _, kind in self._objects(places))

    def listing(self, commit: str, path: str, depth: int = 0) -> dict[str, bytes]:
        """Returns the blob of each file in a folder, by its name. A file's own name is empty."""
        name, kind = self._objects([(commit, path)])[0]
        if kind != b"tree" or depth > _DEEPEST_LINK:
            return {"": name} if kind == b"blob" else {}
        blobs: dict[str, bytes] = {}
        for entry in self._git("ls-tree", "-r", "-z", name.decode()).split(b"\0")[:-1]:
            about, _, spelt = entry.partition(b"\t")
            (mode, kind, blob), file = about.split(), os.fsdecode(spelt)
            if mode == _LINK:
                linked = self.listing(commit, str(Path(path, file)), depth + 1)
                blobs |= {str(Path(file, below)): each for below, each in linked.items()}
            elif kind == b"blob" and not {"", ".."} & {*file.split("/")}:
                blobs[file] = blob
        return blobs

    def contents(self, listing: Mapping[str, bytes]) -> dict[str, bytes]:
        """Returns the content of each file of a listing."""
        if wanted := {blob: name for name, blob in listing.items() if blob not in self._blobs}:
            output = BytesIO(self._git("cat-file", "--batch", stdin=b"\n".join(wanted) + b"\n"))
            for blob, name in wanted.items():
                if (size := output.readline().split()[-1]) == b"missing":
                    raise TorchgraftError(f"{self.root} lacks a version of {name}. Try: git fetch")
                self._blobs[blob] = output.read(int(size) + 1)[:-1]
        return {name: self._blobs[blob] for name, blob in listing.items()}
