"""Finds where commits keep the old release's set, and reads their changes to it."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.names import at_usual_level
from torchgraft.patching.folder import PATCH_SUFFIXES, PatchSet, in_natural_order, patched_paths
from torchgraft.patching.series import SERIES_NAME, USUAL_LEVEL, Series
from torchgraft.upgrade.picking.changes import (
    FileChange,
    file_changes,
    touched_paths,
    without_mended,
)
from torchgraft.upgrade.picking.commits import Commit, Repository
from torchgraft.upgrade.picking.record import Job
from torchgraft.upgrade.picking.versions import SetVersion
from torchgraft.upstream.applying import supply_patched_torch
from torchgraft.workspace.places import Places
from torchgraft.workspace.releases import folder_name, spelled


def _is_patch(name: str) -> bool:
    return name.lower().endswith(PATCH_SUFFIXES) and "/." not in f"/{name}"


def _is_under(name: str, *folders: str) -> bool:
    return any(map(Path(name).is_relative_to, folders))


def _spellings(places: Places) -> tuple[str, str, str]:
    """Returns the names by which a path may refer to a release."""
    return folder_name(places.name), places.upstream.absolute().name, spelled(places.version[:2])


class OldSet:
    """The old release's set, as some commits have it."""

    def __init__(
        self, git: Repository, commits: Sequence[Commit], old: Places, new: Places
    ) -> None:
        self._git, self._commits, self._old, self._new = git, commits, old, new
        self._changed = git.changed_files(commits)
        self.warnings: list[str] = []

    def _counterpart(self, path: Path) -> str | None:
        """Returns the path with the old release's name for the new one's, if the commits have that."""
        name = self._git.name(path)
        others = map(name.replace, _spellings(self._new), _spellings(self._old))
        return next((o for o in others if o != name and self._git.has(self._commits, o)), None)

    def _root(self, commit: Commit, name: str) -> str | None:
        """Returns the folder of the set that holds a patch, if that changes a file of the old release."""
        listings = (self._git.listing(each, name) for each in (commit.id, *commit.parents[:1]))
        text = self._git.contents(next(filter(None, listings), {})).get("", b"")
        paths = [Path(each) for each in patched_paths(name, text)]
        if not (inside := [each for each in paths if (self._old.upstream / each).is_file()]):
            return None
        folders = Path(name).parents
        with_series = (f for f in folders if self._git.has([commit], str(f / SERIES_NAME)))
        mirrored = (f.parent for f in folders if f.name == inside[0].parts[0])
        return str(next(with_series, None) or next(mirrored, folders[0]))

    def folder(self) -> str:
        """Finds the set's path in the repository."""
        own = self._git.name(self._new.patches)
        if self._new.release and self._old.fetched_for:
            return self._git.name(self._old.fetched_for.patches)
        if counterpart := self._counterpart(self._new.patches):
            return counterpart
        roots: set[str] = set()
        for commit in self._commits:
            for name in self._changed[commit.id]:
                if _is_under(name, own):
                    roots.add(own)
                elif _is_patch(name) and not _is_under(name, *roots):
                    roots |= {root} if (root := self._root(commit, name)) else set()
        if len(roots) > 1:  # one that is gone has only given its patches to another
            roots = {
                each for each in roots if self._git.listing(self._commits[-1].id, each)
            } or roots
        if len(roots) > 1:
            raise TorchgraftError(
                f"These commits change patches in {' and in '.join(sorted(roots))}. "
                "Name the folder of the old set with --from-patches."
            )
        return min(roots, default=own)

    def series(self) -> str | None:
        """Finds the path of the old series, if the new one was named by a flag."""
        if not self._new.series:
            return None
        name = self._counterpart(self._new.series) or self._git.name(self._new.series)
        if not self._git.has(self._commits, name):
            raise TorchgraftError(
                f"These commits have no {name}. Name the old set's series with --from-series."
            )
        return name

    def _edits(self, folder: str) -> str:
        own = self._old.fetched_for
        if own and own.patches.resolve() == self._git.root / folder:
            return self._git.name(own.edits)
        return str(Path(folder, ".edits"))

    def _version(self, revision: str | None, job: Job, scratch: Path) -> SetVersion:
        git, series = self._git, job.old_series or str(Path(job.old_set, SERIES_NAME))
        files, edits, listing = (
            git.listing(revision, path) if revision else {}
            for path in (job.old_set, self._edits(job.old_set), series)
        )
        patches = sorted(filter(_is_patch, files), key=in_natural_order)
        levels = dict.fromkeys(() if job.old_series else patches, USUAL_LEVEL)
        if "" in listing:
            text = git.contents(listing)[""].decode("utf-8-sig", errors="replace")
            levels = Series(Path(f"{revision}:{series}"), text).levels
        texts = git.contents({name: files[name] for name in levels if name in files})
        for name in sorted(levels.keys() - files.keys()):
            self.warnings.append(f"{series} lists {name}, which some of the commits lack")
        return SetVersion(
            self._old,
            scratch,
            {name: at_usual_level(text, levels[name]) for name, text in texts.items()},
            git.contents({name: blob for name, blob in edits.items() if name.endswith(".edit")}),
            files.keys() - levels.keys(),
        )

    def _changes_of(self, commit: Commit, job: Job) -> Iterator[FileChange]:
        with tempfile.TemporaryDirectory() as scratch:
            before = self._version(next(iter(commit.parents), None), job, Path(scratch, "before"))
            after = self._version(commit.id, job, Path(scratch, "after"))
            paths = touched_paths(before, after)
            if torch := [path for path in paths if path.startswith("torch/")]:
                for end in (self._old, self._new):
                    supply_patched_torch(end, PatchSet.of(self._new), torch)
            yield from file_changes(commit, before, after, self._new.upstream)
        known = {SERIES_NAME, *before.texts, *after.texts}
        for name in self._changed[commit.id]:
            if _is_under(name, job.old_set) and name not in (job.old_series, job.old_set):
                below = Path(name).relative_to(job.old_set).as_posix()
                if not (below in known or _is_patch(below) or below.startswith(".")):
                    self.warnings.append(
                        f"{commit.short} also changes {name}, which is not carried"
                    )

    def changes(self, job: Job) -> list[FileChange]:
        own = (job.old_set, self._edits(job.old_set), job.old_series or job.old_set)
        changes: list[FileChange] = []
        for commit in self._commits:
            # A link in the set may lead to a patch elsewhere.
            if any(_is_under(name, *own) or _is_patch(name) for name in self._changed[commit.id]):
                changes += self._changes_of(commit, job)
        if not changes:
            self.warnings.append(f"these commits change nothing that the patches in {own[0]} do")
        return without_mended(changes)
