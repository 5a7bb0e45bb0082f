"""`edit` and `refresh`: open an adapted file for a person, and put the changes into its patch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.editing.status import FileState, State, ruled_paths, waiting_edits
from torchgraft.adapt.hand_work import conflict_advice, hand_work, is_out_of_step
from torchgraft.adapt.patches import AdaptStatus, FileOutcome, patch_for, store_outcome
from torchgraft.adapt.plan import Plan, own_patch
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.diffs.canonical import canonical_patch, canonical_patches
from torchgraft.patching.diffs.model import Change, PatchError
from torchgraft.patching.folder import patch_name
from torchgraft.patching.hand_edits import EditConflict, History, stored_edits
from torchgraft.patching.merging.joining import first_clash, join_versions
from torchgraft.patching.merging.lines import has_markers
from torchgraft.patching.patchset import Applied, PatchedTree, read_inside
from torchgraft.patching.reconciling import FROM_THE_PATCH
from torchgraft.patching.saved_text import saved_like
from torchgraft.source.parsing import parses
from torchgraft.source.soundness import edit_problem
from torchgraft.upstream.lock import check_as_locked
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import Places
from torchgraft.workspace.selectors import Selector

NO_REASON = "no reason given"
# If a larger share of a set fails, it was most likely made for another release.
_MOST_FAILING = 0.05


def _named_path(places: Places, name: str) -> str:
    for root in filter(None, (places.tree, places.upstream, places.patches)):
        if Path(name).exists() and Path(name).resolve().is_relative_to(root.resolve()):
            name = Path(name).resolve().relative_to(root.resolve()).as_posix()
            return name.removesuffix(".patch") if root == places.patches else name
    path = Selector.parse(name).path
    if path.partition("/")[0] not in ("test", "torch"):
        raise TorchgraftError(f"{name}: name a file under test/ or torch/, as in test/test_nn.py.")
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

    def __init__(self, places: Places, reason: str) -> None:
        self.places, self.reason, self.plan = places, reason, Plan(places)
        self.adapted = AdaptedTree(places.tree) if places.tree else None
        self.patched = PatchedTree(places.upstream)
        self.applied = self.patched.apply_folder(places.patches)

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

    def _hand_made(self, path: str) -> bool:
        """Stores an edit in the patch that is in conflict, or else the last that touches the file."""
        touching = [each for each in reversed(self.applied) if path in each.paths]
        applied = next((each for each in touching if each.clashes), touching[0])
        wanted = {p: self._wanted(p, self.patched.read(p)) for p in (path, *applied.clashes)}
        for each, content in wanted.items():
            self._put_into(applied, each, content)
        note = f"# {path}: {' '.join(self.reason.split())}\n".encode()
        messages = list(applied.messages)
        number = max(change.message for change in applied.changes if change.path == path)
        if self.reason != NO_REASON and note not in messages[number]:
            messages[number] += note
        changed = _store_patch(
            self.places.patches / applied.patch, canonical_patch(messages, applied.changes)
        )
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
        write_file(own_patch(self.places, path), patch)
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
        self._note(path, history.final, history.final)
        return stored or patch != self.plan.ours.get(path, b"")

    def _is_ruled(self, path: str) -> bool:
        return path not in self.plan.foreign and read_inside(self.places.upstream, path) is not None

    def file(self, path: str) -> FileState:
        failed = (each for each in self.applied if each.error and not each.clashes)
        broken = next((each for each in failed if path in each.paths), None)
        try:
            if self._is_ruled(path):
                changed = self._rule_made(path)
            elif broken:
                raise EditConflict(
                    f"{broken.patch} does not apply: {broken.error}{broken.advice(self.places.command)}"
                )
            elif path in self.plan.foreign:
                changed = self._hand_made(path)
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
        names = {
            patch_name(f, self.places.patches)
            for files in self.plan.foreign.values()
            for f in files
        }
        rest = [
            each
            for each in self.applied
            if each.patch in names and not done.intersection(each.paths)
        ]
        sound = [each for each in rest if not each.error]
        states = [
            FileState(each.paths[0], State.FAILED, each.failure(self.places.command))
            for each in rest
            if each.error
        ]
        if sound and len(states) > _MOST_FAILING * len(self.applied):
            cause = f"the other patches are not rewritten. Was the set made for {self.places.name}?"
            return [*states, FileState("test", State.FAILED, cause)]
        texts = canonical_patches([(each.messages, each.changes) for each in sound])
        for each, text in zip(sound, texts, strict=True):
            changed = bool(text) and write_file(self.places.patches / each.patch, text)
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
        job.adapted.note_patches(places.patches)
        files = job.patched.files | {path: content}
        job.adapted.write(places.upstream, files, job.patched.executable)
        job.open(path)
    return places.adapted_tree() / path


def _store_patch(file: Path, patch: bytes) -> bool:
    if patch:
        return write_file(file, patch)
    file.unlink()
    return True


def take_edits(places: Places, names: Sequence[str] = (), reason: str = "") -> list[FileState]:
    """Puts edits into the patches. With no names: every edit, and the whole set made canonical."""
    with locked(places.patches), locked(places.tree or places.edits):
        _check_places(places)
        job = _Refresh(places, reason.strip() or NO_REASON)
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
        return states if names else [*states, *job.whole_set(set(paths))]
