"""`pick`: finds the commits and the sets, picks into each, and keeps what is left to do."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.patching.unfinished import CONFLICT_SUFFIX, check_finished
from torchgraft.upgrade import ends
from torchgraft.upgrade.carrying import BY_HAND
from torchgraft.upgrade.conflict_files import ConflictFiles
from torchgraft.upgrade.picking.changes import FileChange
from torchgraft.upgrade.picking.commits import Repository
from torchgraft.upgrade.picking.draft import SetDraft
from torchgraft.upgrade.picking.old_set import OldSet
from torchgraft.upgrade.picking.picker import OPEN, PickedChange, Picker, PickStatus
from torchgraft.upgrade.picking.record import PATCHES, Job, PickRecord, PickStore, read_record
from torchgraft.upgrade.renames import Renames
from torchgraft.upgrade.resolutions import Resolutions
from torchgraft.upstream.lock import check_as_locked
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Release, Workspace
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import Places
from torchgraft.workspace.releases import version_of
from torchgraft.workspace.state import state_folder
from torchgraft.workspace.text import read_text

# Lists the changes that a person has merged or skipped, as no comparison can find those again.
SETTLED = ".picked"


@dataclass(frozen=True, kw_only=True)
class PickOptions:
    commits: Annotated[tuple[str, ...], Argument("A commit, or a range as in A..B.", "COMMIT")] = ()
    from_: Annotated[
        str | None, Flag("By default, the release whose patches the commits change.", "R|DIR")
    ] = None
    to: Annotated[
        tuple[str, ...], Flag("By default, every other release of the workspace.", "R|DIR")
    ] = ()
    patches: Annotated[Path | None, Flag("The set that takes the changes.", "DIR")] = None
    series: flags.Series = None
    from_patches: Annotated[Path | None, Flag("Where the commits have the old set.", "DIR")] = None
    from_series: Annotated[Path | None, Flag("Where the commits have its series.", "FILE")] = None
    check: Annotated[bool, Flag("Write nothing, and fail if a change is lacking.")] = False
    continue_: Annotated[bool, Flag("Take up the conflicts that are resolved now.")] = False
    skip: Annotated[bool, Flag("Do without the changes in conflict, or those of COMMIT.")] = False
    abort: Annotated[bool, Flag("Put the set back as it was before the pick.")] = False


@dataclass(frozen=True)
class Picked:
    """What became of the commits' changes in one release."""

    new: Places
    changes: list[PickedChange]
    warnings: list[str]

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(each.status for each in self.changes)
        return {status: counts[status] for status in PickStatus}

    def conflict_files(self, picked: PickedChange) -> list[Path]:
        names = (each.name for each in picked.merge.marked if each.name)
        return [self.new.patches / (name + CONFLICT_SUFFIX) for name in names]


@dataclass(frozen=True)
class Picks:
    picks: list[Picked]  # one for each target release

    @property
    def ok(self) -> bool:
        statuses = {each.status for pick in self.picks for each in pick.changes}
        return statuses.isdisjoint((*OPEN, PickStatus.LACKING))

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(each for pick in self.picks for each in pick.warnings))

    def as_json(self) -> dict[str, Any]:
        files = [
            {
                "to": pick.new.label,
                "commit": each.change.commit.id,
                "subject": each.change.commit.subject,
                "path": each.change.path,
                "new_path": each.merge.new_path,
                "status": each.status,
                "patches": each.patches,
                "method": each.merge.method,
                "notes": each.merge.notes,
                "conflicts": each.merge.conflicts,
                "conflict_files": pick.conflict_files(each),
            }
            for pick in self.picks
            for each in pick.changes
        ]
        sets = [{"to": p.new.label, "out": p.new.patches, "counts": p.counts} for p in self.picks]
        return {"files": files, "picks": sets, "warnings": self.warnings}


class _Pick:
    """One job: `merge` works it out in memory, and `announce` and `write` then store it."""

    def __init__(self, store: PickStore, options: PickOptions, start: Path) -> None:
        self._store, self._options, self._new = store, options, store.new
        store.write()  # what a kill has left undone
        self._old = ends.release_or_folder(store.record.job.source, store.new.patches, "", start)
        file = self._new.patches / SETTLED
        self._settled_text = read_text(file) if file.is_file() else ""
        adapters = self._new.adapters
        self.resolutions = Resolutions(
            adapters / "resolutions" if adapters else state_folder("resolutions", self._new.patches)
        )
        self._files: dict[str, bytes | None] = {}
        self.picked = Picked(self._new, [], [])

    def _settled(self) -> dict[str, str]:
        """Returns the status of each change that a person has dealt with."""
        rows = (line.split() for line in self._settled_text.splitlines())
        return {
            row[0]: PickStatus.SKIPPED if row[1] == PickStatus.SKIPPED else PickStatus.PRESENT
            for row in rows
            if row[1:]
        }

    def _relabelled(self, picked: PickedChange, draft: SetDraft) -> PickedChange:
        """Calls a change present if later commits undid it, and lacking if nothing is written."""
        patches = [draft.stored_name(name) for name in picked.patches if name in draft.changed()]
        status = picked.status
        if picked.patches and status not in OPEN:
            status = PickStatus.LACKING if self._options.check else status
            status = status if patches else PickStatus.PRESENT
        if picked.change.key in self._settled():
            picked.merge.notes.append(f"a person has settled this, as {SETTLED} says")
        return replace(picked, status=status, patches=patches)

    def _merged(self, changes: Sequence[FileChange], settled: dict[str, str]) -> list[PickedChange]:
        new, check = self._new, self._options.check
        with tempfile.TemporaryDirectory() as scratch:
            draft = SetDraft(new, Path(scratch))
            picker = Picker(draft, Renames(self._old.upstream, new.upstream), self.resolutions)
            picked = list(picker.pick(changes, settled, waits=not check))
            self._files = draft.files()
            return [self._relabelled(each, draft) for each in picked]

    def merge(self) -> None:
        record, git = self._store.record, Repository(self._new.patches)
        for end in (self._old, self._new):
            check_as_locked(end)
        old_set = OldSet(git, git.listed(record.job.commits), self._old, self._new)
        changes = old_set.changes(record.job)
        closed = {*PickStatus} - {*OPEN}
        settled = self._settled() | {k: s for k, s in self._store.done().items() if s in closed}
        if self._options.skip:
            stuck = (PickStatus.CONFLICT, PickStatus.FAILED)
            if self._options.commits:
                keys = [each.key for each in changes]
            else:  # what a person has resolved meanwhile is taken
                keys = [e.change.key for e in self._merged(changes, settled) if e.status in stuck]
                keys = [key for key in keys if record.done.get(key) in stuck]
            settled |= dict.fromkeys(keys, PickStatus.SKIPPED)
        self.picked = Picked(self._new, self._merged(changes, settled), old_set.warnings)

    def announce(self) -> None:
        known, lines = self._settled(), ""
        for each in self.picked.changes:
            change, is_skipped = each.change, each.status == PickStatus.SKIPPED
            is_resolved = each.merge.method == BY_HAND and each.status not in OPEN
            if (is_skipped or is_resolved) and change.key not in known:
                how = PickStatus.SKIPPED if is_skipped else "resolved"
                lines += f"{change.key} {how} {change.path} {change.commit.short} {change.commit.subject}\n"
        if lines:
            text = "".join(f"{line}\n" for line in self._settled_text.splitlines()) + lines
            self._files[PATCHES + SETTLED] = text.encode(errors="replace")
        self._store.announce(
            self._files, {each.change.key: each.status for each in self.picked.changes}
        )

    def write(self) -> None:
        self._store.write()
        files, merges = ConflictFiles(self._new.patches), [e.merge for e in self.picked.changes]
        files.name(merges)
        files.write(merges)
        if not any(each.marked for each in merges):
            self._store.close()


def _releases(workspace: Workspace) -> list[Release]:
    """Returns the releases that the config names, and any other that has patches."""
    named = filter(None, (workspace.config.release, *workspace.config.releases))
    folders = sorted(each.name for each in (workspace.root / "patches").glob("[!.]*/"))
    found: dict[Path, Release] = {}
    for release in map(workspace.release, named):
        found.setdefault(release.patches, release)
    for release in map(workspace.release, filter(version_of, folders)):
        found.setdefault(release.patches, release)
    return list(found.values())


def _changed_release(commits: Sequence[str], context: Context) -> str:
    """Returns the one release whose patches the commits change, or else the config's."""
    workspace = context.required_workspace("--from")
    git = Repository(workspace.root)
    files = [
        git.root / n for each in git.changed_files(git.commits(commits)).values() for n in each
    ]
    changed = [
        release.name
        for release in _releases(workspace)
        if any(file.is_relative_to(release.patches.resolve()) for file in files)
    ]
    return changed[0] if len(changed) == 1 else context.release(None, "--from").name


def _targets(options: PickOptions, source: str, context: Context) -> list[str]:
    targets = list(dict.fromkeys(options.to))
    if not (targets or options.patches):
        workspace = context.required_workspace("--to")
        own = workspace.release(source).patches
        targets = [each.name for each in _releases(workspace) if each.patches != own]
    if not targets:
        raise TorchgraftError("Pass --to with the release that takes the changes.")
    if targets[1:] and (options.patches or options.series):
        raise TorchgraftError("--patches and --series name one set, so they take one --to.")
    return targets


def _new_stores(options: PickOptions, context: Context) -> Iterator[PickStore]:
    start = context.folder
    source = options.from_ or _changed_release(options.commits, context)
    if options.patches and not options.patches.is_dir():
        raise TorchgraftError(f"{options.patches}: no such folder of patches. Check --patches.")
    for target in _targets(options, source, context):
        old, new = (
            ends.release_or_folder(name, options.patches, "--patches", start)
            for name in (source, target)
        )
        new, git = replace(new, series=options.series), Repository(new.patches)
        commits = git.commits(options.commits)
        old_set = OldSet(git, commits, old, new)
        for given in filter(None, (options.from_patches, options.from_series)):
            if commits and not git.has(commits, git.name(given)):
                raise TorchgraftError(f"{given}: none of the commits has this path.")
        job = Job(
            [each.id for each in commits],
            ends.stored_name(source, start),
            ends.stored_name(target, start),
            git.name(options.from_patches) if options.from_patches else old_set.folder(),
            git.name(options.from_series) if options.from_series else old_set.series(),
            os.path.relpath(new.series, new.patches) if new.series else None,
        )
        begun = read_record(new.patches)
        if not (begun and begun.job == job and not options.check):
            check_finished(new.patches)
        yield PickStore(new, begun or PickRecord(job))


def _unfinished_stores(patches: Path | None, start: Path) -> Iterator[PickStore]:
    for folder in ends.unfinished_folders(patches, start):
        if record := read_record(folder):
            new = ends.release_or_folder(record.job.to, folder, "--patches", start)
            series = (
                Path(os.path.normpath(folder / record.job.series)) if record.job.series else None
            )
            yield PickStore(replace(new, series=series), record)


def _stores(options: PickOptions, context: Context) -> list[PickStore]:
    steps = [options.check, options.continue_, options.skip, options.abort]
    if sum(steps) > 1 or (options.commits and (options.continue_ or options.abort)):
        raise TorchgraftError(
            "Pass only one of --check, --continue, --skip and --abort. "
            "--continue and --abort take no commits."
        )
    if options.commits:
        return list(_new_stores(options, context))
    if not any(steps[1:]):
        raise TorchgraftError("Name the commits to pick, or pass --continue, --skip or --abort.")
    if not (stores := list(_unfinished_stores(options.patches, context.folder))):
        raise TorchgraftError(
            "There is no unfinished pick. Run this where it was started, or name its folder with --patches."
        )
    return stores


def _aborted(store: PickStore) -> Picked:
    kept = store.undo()
    ConflictFiles(store.new.patches).write([])
    store.close()
    return Picked(
        store.new, [], [f"{file} was changed after the pick, and stays so" for file in kept]
    )


def pick(options: PickOptions, context: Context) -> Picks:
    stores = _stores(options, context)
    with ExitStack() as held:
        for folder in sorted({each.new.patches.resolve() for each in stores}):
            held.enter_context(locked(folder))
        if options.abort:
            return Picks(list(map(_aborted, stores)))
        picks = [_Pick(store, options, context.folder) for store in stores]
        for store, each in zip(stores, picks, strict=True):  # one resolution may serve them all
            ConflictFiles(store.new.patches).learn(each.resolutions)
        for each in picks:
            with context.listener.working(f"picking for {each.picked.new.label}"):
                each.merge()
        if not options.check:
            ends.remember_outs([each.new.patches for each in stores], context.folder)
            for step in (_Pick.announce, _Pick.write):
                for each in picks:
                    step(each)
    return Picks([each.picked for each in picks])
