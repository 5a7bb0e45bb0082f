"""`edit` and `refresh`: open an adapted file for a person, and put the changes into its patch."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.editing.status import FileState, State, ruled_paths, waiting_edits
from torchgraft.adapt.hand_work import conflict_advice, hand_work, is_out_of_step
from torchgraft.adapt.patches import (
    AdaptStatus,
    FileOutcome,
    added_module_outcomes,
    patch_for,
    store_outcome,
)
from torchgraft.adapt.plan import Plan
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.diffs.canonical import canonical_patch, canonical_patches
from torchgraft.patching.diffs.model import Change, PatchError
from torchgraft.patching.folder import PATCH_SUFFIXES, PatchSet, in_natural_order
from torchgraft.patching.hand_edits import EditConflict, History, stored_edits
from torchgraft.patching.merging.joining import first_clash, join_versions
from torchgraft.patching.merging.lines import has_markers
from torchgraft.patching.patchset import (
    Applied,
    PatchedTree,
    read_inside,
    seem_made_for_another_release,
)
from torchgraft.patching.reconciling import FROM_THE_PATCH
from torchgraft.patching.saved_text import saved_like
from torchgraft.patching.series import SERIES_NAME
from torchgraft.source.parsing import parses
from torchgraft.source.soundness import edit_problem
from torchgraft.upstream.lock import check_as_locked
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import Places
from torchgraft.workspace.selectors import Selector
from torchgraft.workspace.upstream_layout import is_under, test_folders

NO_REASON = "no reason given"


def _named_path(places: Places, name: str) -> str:
    for root in filter(None, (places.tree, places.upstream, places.patches)):
        if Path(name).exists() and Path(name).resolve().is_relative_to(root.resolve()):
            name = Path(name).resolve().relative_to(root.resolve()).as_posix()
            return name.removesuffix(".patch") if root == places.patches else name
    path = Selector.parse(name, places.upstream).path
    folders = (*test_folders(places.upstream), "torch")
    is_held = (places.upstream / path).is_file() and not path.startswith(("../", "/"))
    if not (is_held or is_under(f"{path}/", folders)):
        raise TorchgraftError(
            f"{name}: name a file under {'/ or '.join(folders)}/, or one that {places.upstream} holds."
        )
    return path


def tree_path(places: Places, name: str) -> str:
    """Returns a file's path under upstream, given its adapted copy, its original or its patch."""
    path = _named_path(places, name)
    if any(root and (root / path).is_dir() for root in (places.upstream, places.tree)):
        raise TorchgraftError(f"{name} is a folder. Name one file in it.")
    return path


def _check_places(places: Places) -> None:
    check_as_locked(places)
    # With --patches forgotten, an edit would go into the workspace's set.
    tree = places.tree if places.release else None
    if tree and (other := AdaptedTree(tree).other_patches(places.patches)):
        raise TorchgraftError(
            f"{tree} was written from {other}. Pass that as --patches, "
            f"or run `{places.command('apply')}` first to work on the workspace's own patches."
        )
    series = AdaptedTree(places.tree).series if places.tree else None
    if series and series.exists() and not places.series:
        raise TorchgraftError(f"{places.tree} was written from {series}. Pass that as --series.")


def _patch_name(patches: PatchSet, given: str) -> str:
    """Returns the name in the set of a patch that is given by that name, or by its path."""
    file, folder = Path(os.path.abspath(given)), Path(os.path.abspath(patches.folder))  # noqa: PTH100
    name = (file.relative_to(folder) if file.is_relative_to(folder) else Path(given)).as_posix()
    if name in patches.names():
        return name
    if any(part.startswith((".", "/")) for part in Path(name).parts) or name in (".", SERIES_NAME):
        raise TorchgraftError(f"--patch {given}: name a patch in {patches.folder}.")
    if not name.lower().endswith(PATCH_SUFFIXES):
        hint = did_you_mean(name, patches.names())
        raise TorchgraftError(f"--patch {given}: no such patch. End a new one in .patch.{hint}")
    return name


def _check_edit(path: str, edited: bytes, current: bytes) -> None:
    if has_markers(edited):
        raise EditConflict(f"it still has conflict markers: {first_clash(edited)}")
    if current.strip() and not edited.strip():
        raise EditConflict(
            "it is empty, which would remove every test. To get it back, delete it and apply"
        )
    was_python = path.endswith(".py") and (has_markers(current) or parses(current))
    if was_python and (problem := edit_problem(path, current, edited)):
        raise EditConflict(problem)


class _Refresh:
    """Compares the adapted tree with the patches, and stores the edits that it finds there."""

    def __init__(self, places: Places, reason: str, into: str = "") -> None:
        self.places, self.reason, self.plan = places, reason, Plan(places)
        self.adapted = AdaptedTree(places.tree) if places.tree else None
        self.patched = PatchedTree(places.upstream)
        self.patches = self.plan.patches
        self.applied = self.patched.apply_set(self.patches)
        self.into = _patch_name(self.patches, into) if into else ""

    def is_edited(self, path: str) -> bool:
        return bool(self.adapted and self.adapted.is_edited(path))

    def _with_edit(self, path: str, current: bytes | None, by_rules: bytes) -> bytes | None:
        """Merges the adapted tree's edit into `current`. It may have started from an older text."""
        if not (self.adapted and self.adapted.is_edited(path)):
            return current
        edited = saved_like(self.adapted.read(path) or b"", current or b"")
        _check_edit(path, edited, current or b"")
        upstream = self.places.upstream
        # A tree that `apply` never wrote is taken for a copy of upstream.
        if current is None or (not self.adapted.written and current == read_inside(upstream, path)):
            return edited
        return join_versions(
            path, self.adapted.as_written(path, upstream) or b"", edited, current, by_rules
        )

    def _wanted(self, path: str, current: bytes | None, by_rules: bytes = b"") -> bytes | None:
        """Returns the file's new content. A conflict is written into the tree, and raised."""
        wanted = self._with_edit(path, current, by_rules)
        if not (wanted and has_markers(wanted)):
            return wanted
        places = self.places
        step = f"To resolve it: {places.command('edit', path)}"
        if self._note(path, current or b"", wanted):
            file = places.adapted_tree() / path
            step = f"Resolve the markers in {file}, then: {places.command('refresh', path)}"
        raise EditConflict(f"{first_clash(wanted)}. {step}")

    def _note(self, path: str, written: bytes, shown: bytes) -> bool:
        if not (self.adapted and self.adapted.read(path) is not None):
            return False
        write_file(self.adapted.root / path, shown)
        self.adapted.note_written(path, written)
        self.adapted.save()
        return True

    def _put_into(self, applied: Applied, path: str, wanted: bytes | None) -> None:
        last = max(n for n, change in enumerate(applied.changes) if change.path == path)
        change, current = applied.changes[last], self.patched.read(path)
        if change.after != current:  # later patches change the file too, and keep their part
            wanted = join_versions(path, current or b"", wanted or b"", change.after or b"")
            if has_markers(wanted):
                raise EditConflict(
                    f"a later patch changes the same lines. Mend {applied.patch} itself"
                )
        applied.changes[last] = replace(change, after=wanted)

    def _last_patch(self, path: str) -> Applied:
        """Returns the file's patch that is in conflict, or else the last that touches it."""
        touching = [each for each in reversed(self.applied) if path in each.paths]
        return next((each for each in touching if each.clashes), touching[0])

    def _named_patch(self, path: str) -> Applied:
        """Returns the patch of `--patch`, with a change of this file. It may be a new one."""
        if path in ruled_paths(self.plan) or self.into.removesuffix(".patch") in self.plan.ours:
            raise EditConflict("the rules keep this patch, with your edits. Leave --patch out")
        names = [each.patch for each in self.applied]
        if self.into not in names:
            order = [*names, self.into]
            names = order if self.patches.series() else sorted(order, key=in_natural_order)
            self.applied.insert(names.index(self.into), Applied(self.into, []))
        below = self.applied[: names.index(self.into)]
        if (applied := self.applied[len(below)]).error:
            raise EditConflict(applied.failure(self.places.command))
        if path not in applied.paths:
            earlier = [c.after for each in below for c in each.changes if c.path == path]
            before = earlier[-1] if earlier else read_inside(self.places.upstream, path)
            message = max((change.message for change in applied.changes), default=0)
            applied.changes.append(Change(path, path, before, before, message=message))
            applied.paths.append(path)
        return applied

    def _check_later_patches(
        self, applied: Applied, text: bytes, wanted: Mapping[str, bytes | None]
    ) -> None:
        """Raises unless the patches above this one still apply, and give the wanted files."""
        later = self.applied[self.applied.index(applied) + 1 :]
        if all(wanted.keys().isdisjoint(each.paths) for each in later):
            return
        tree = PatchedTree(self.places.upstream)
        for each in self.applied:
            if each is not applied or text:
                found = tree.apply_named(
                    self.patches, each.patch, text if each is applied else None
                )
                if found.error and not each.error:
                    raise EditConflict(f"{each.patch} would no longer apply. Put the edit into it")
        if any(tree.read(path) != content for path, content in wanted.items()):
            raise EditConflict("with the later patches, it would give another file. Name the last")

    def _hand_made(self, path: str, applied: Applied) -> bool:
        """Puts the edit of a file into a hand-made patch. Returns whether that changed."""
        current = self.patched.read(path)
        wanted = {p: self._wanted(p, self.patched.read(p)) for p in (path, *applied.clashes)}
        for each, content in wanted.items():
            self._put_into(applied, each, content)
        note = f"# {path}: {' '.join(self.reason.split())}\n".encode()
        messages = list(applied.messages)
        number = max(change.message for change in applied.changes if change.path == path)
        if self.reason != NO_REASON and note not in messages[number]:
            messages[number] += note
        text = canonical_patch(messages, applied.changes)
        self._check_later_patches(applied, text, wanted)
        # With nothing to take, a patch of a series stays as its author wrote it.
        stays = wanted == {path: current} and applied.is_exact and self.patches.series()
        changed = not stays and self.patches.write(applied.patch, text)
        # The next file may be in the same patch.
        self.applied[self.applied.index(applied)] = replace(
            applied, messages=messages, error="", clashes=[]
        )
        for each, content in wanted.items():
            self.patched.files[each] = content
            self._note(each, content or b"", content or b"")
        return changed

    def _new_file(self, path: str) -> bool:
        content = self._wanted(path, None)
        if content is None:
            raise EditConflict("there is no such file")
        message = f"# {' '.join(self.reason.split())}\n".encode()
        patch = canonical_patch([message], [Change(path, path, None, content)])
        self.patches.write(f"{path}.patch", patch)
        self._note(path, content, content)
        return True

    def _history(self, path: str, output: RuleOutput) -> History:
        """Returns the file's hand edits, with the tree's edit last. That may settle a conflict."""
        base = self.plan.by_rules(path, output)
        told = [self.reason] if self.reason != NO_REASON else []
        try:
            history = hand_work(self.plan, path, output).history
        except EditConflict as conflict:
            if not conflict.marked:
                raise EditConflict(conflict_advice(self.places, path, conflict)) from conflict
            edits = stored_edits(self.places.edits, path)
            reasons = "; ".join(dict.fromkeys([*(why for why, _ in edits), *told])) or NO_REASON
            return History([base], []).then(self._wanted(path, conflict.marked) or b"", reasons)
        if history.reasons[-1:] == [FROM_THE_PATCH] and is_out_of_step(self.plan, path):
            history = History(history.states, [*history.reasons[:-1], *(told or [FROM_THE_PATCH])])
        return history.then(self._wanted(path, history.final, base) or b"", self.reason)

    def _rule_made(self, path: str) -> bool:
        output = self.plan.standing_output(path)
        history = self._history(path, output)
        patch = patch_for(self.places, path, self.plan.standing_settings(path), output, history)
        outcome = FileOutcome(path, AdaptStatus.ADAPTED, output, patch, history=history)
        stored = store_outcome(self.places, outcome)
        for module in added_module_outcomes(self.plan, [outcome]):
            if module.patch and module.path not in self.plan.ours and module.path != path:
                store_outcome(self.places, module)
        self._note(path, history.final, history.final)
        return stored or patch != self.plan.ours.get(path, b"")

    def _is_ruled(self, path: str) -> bool:
        is_there = path in self.plan.modules or read_inside(self.places.upstream, path) is not None
        return is_there and path not in self.plan.foreign

    def file(self, path: str) -> FileState:
        failed = (each for each in self.applied if each.error and not each.clashes)
        broken = next((each for each in failed if path in each.paths), None)
        try:
            if self.into and not broken:
                changed = self._hand_made(path, self._named_patch(path))
            elif self._is_ruled(path):
                changed = self._rule_made(path)
            elif broken:
                raise EditConflict(
                    f"{broken.patch} does not apply: {broken.error}{broken.advice(self.places.command)}"
                )
            elif path in self.plan.foreign:
                changed = self._hand_made(path, self._last_patch(path))
            else:
                changed = self._new_file(path)
        except (EditConflict, PatchError) as error:
            return FileState(path, State.FAILED, str(error))
        return FileState(path, State.REFRESHED if changed else State.UNCHANGED)

    def unsettled(self) -> list[str]:
        """Returns the files that need a refresh although nobody has edited them in the tree."""
        paths = [path for each in self.applied if each.merged for path in each.paths[:1]]
        for path in ruled_paths(self.plan):
            shown = self.adapted and self.adapted.read(path)
            if is_out_of_step(self.plan, path) or has_markers(shown or b""):
                paths.append(path)
        return paths

    def open(self, path: str) -> None:
        """Brings the file in the tree up to all that is stored, with markers for what clashes."""
        current, by_rules = self.patched.read(path), b""
        if self._is_ruled(path) and path in ruled_paths(self.plan):
            try:
                history = hand_work(self.plan, path, self.plan.standing_output(path)).history
            except EditConflict as conflict:
                current = conflict.marked or current
            else:
                by_rules = history.states[0]
                current = history.final if is_out_of_step(self.plan, path) else current
        with suppress(EditConflict):  # an edit that is half done stays as it is
            self._note(path, current or b"", self._with_edit(path, current, by_rules) or b"")

    def whole_set(self, done: set[str]) -> list[FileState]:
        """Rewrites in git's form every hand-made patch that touches none of the files in `done`."""
        names = {name for touching in self.plan.foreign.values() for name in touching}
        rest = [
            each
            for each in self.applied
            if each.patch in names and not done.intersection(each.paths)
        ]
        # A series is kept with other tools too, so what they all take stays as it was written.
        may_stay = bool(self.patches.series())
        sound = [each for each in rest if not (each.error or (may_stay and each.is_exact))]
        states = [
            FileState(each.paths[0], State.FAILED, each.failure(self.places.command))
            for each in rest
            if each.error
        ]
        if sound and states and seem_made_for_another_release(self.applied):
            cause = f"the other patches are not rewritten. Was the set made for {self.places.name}?"
            return [*states, FileState(test_folders(self.places.upstream)[0], State.FAILED, cause)]
        texts = canonical_patches([(each.messages, each.changes) for each in sound])
        for each, text in zip(sound, texts, strict=True):
            changed = bool(text) and self.patches.write(each.patch, text)
            states.append(FileState(each.paths[0], State.REFRESHED if changed else State.UNCHANGED))
        return states


def open_for_edit(places: Places, path: str) -> Path:
    """Sees that the adapted tree has the file, with markers if its hand edits are in conflict."""
    path = tree_path(places, path) if (places.upstream / path).is_dir() else path
    with locked(places.adapted_tree()):
        _check_places(places)
        job = _Refresh(places, NO_REASON)
        if (content := job.patched.read(path)) is None:
            raise TorchgraftError(
                f"{path}: no such file in {places.upstream}.{did_you_mean(path, job.plan.files)}"
            )
        assert job.adapted
        job.adapted.note_patches(places.patches, places.series)
        files = job.patched.files | {path: content}
        job.adapted.write(places.upstream, files, job.patched.executable)
        job.open(path)
    return places.adapted_tree() / path


def take_edits(
    places: Places, names: Sequence[str] = (), reason: str = "", into: str = ""
) -> list[FileState]:
    """Puts edits into the patches. With no names: every edit, and the whole set made canonical."""
    with locked(places.patches), locked(places.tree or places.edits):
        _check_places(places)
        job = _Refresh(places, reason.strip() or NO_REASON, into)
        named = [tree_path(places, name) for name in names]
        edited = job.adapted.edited_files() if job.adapted and not named else []
        due = [] if named and all(map(job.is_edited, named)) else job.unsettled()
        paths = named or [*edited, *due]
        if not any(path in due or job.is_edited(path) for path in paths):
            # With nothing to take here, --release may be wrong or forgotten.
            waiting = [each for each in waiting_edits(places) if not named or each.path in named]
            if waiting:
                return waiting
        states = [job.file(path) for path in dict.fromkeys(paths)]
        return states if names or into else [*states, *job.whole_set(set(paths))]
