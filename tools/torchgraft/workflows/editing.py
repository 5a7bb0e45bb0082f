"""`edit`, `refresh` and `status`: change the adapted file, and get the patch rewritten."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.adapt.patches import (
    FileOutcome,
    history_of,
    holds_untracked_edits,
    patch_for,
    patched_by,
    store,
)
from torchgraft.adapt.plan import Plan, own_patch
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.patching import hand_edits
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.canonical import canonical_patches
from torchgraft.patching.hand_edits import EditConflict, History
from torchgraft.patching.merge import merge_file
from torchgraft.patching.merging.lines import has_markers
from torchgraft.patching.model import Change, PatchError
from torchgraft.patching.patchset import (
    CONFLICT_SUFFIX,
    Applied,
    PatchedTree,
    open_conflicts,
    patch_name,
    read_inside,
)
from torchgraft.patching.saved_text import saved_like
from torchgraft.source.encoding import new_encoding_problem
from torchgraft.source.file import UnreadableSource, parse, parses
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import locked
from torchgraft.workspace.places import Places
from torchgraft.workspace.selectors import Selector

NO_REASON = "no reason given"


@dataclass(frozen=True)
class FileState:
    path: str
    status: str
    detail: str = ""


def tree_path(places: Places, name: str) -> str:
    """Takes the file as it lies in the adapted tree or upstream, or its patch."""
    for root in filter(None, (places.tree, places.upstream, places.patches)):
        if Path(name).exists() and Path(name).resolve().is_relative_to(root.resolve()):
            name = Path(name).resolve().relative_to(root.resolve()).as_posix()
            return name.removesuffix(".patch") if root == places.patches else name
    path = Selector.parse(name).path
    if path.partition("/")[0] not in ("test", "torch"):
        raise TorchgraftError(f"{name}: name a file under test/ or torch/, as in test/test_nn.py.")
    return path


def _patched_tree(places: Places) -> tuple[PatchedTree, list[Applied]]:
    tree = PatchedTree(places.upstream)
    return tree, tree.apply_folder(places.patches)


def _check_same_patches(places: Places) -> None:
    """With --patches forgotten, an edit would go into the workspace's set."""
    tree = places.tree if places.release else None
    if tree and (other := AdaptedTree(tree).other_patches(places.patches)):
        raise TorchgraftError(
            f"{tree} was written from {other}. Pass that as --patches, "
            "or run `torchgraft apply` first to work on the workspace's own patches."
        )


def open_for_edit(places: Places, path: str) -> Path:
    """Sees that the adapted tree has the file, with markers if its hand edits are in conflict."""
    with locked(places.adapted_tree()):
        _check_same_patches(places)
        adapted, plan = AdaptedTree(places.adapted_tree()), Plan(places)
        patched, _ = _patched_tree(places)
        content = patched.read(path)
        if content is None:
            raise TorchgraftError(
                f"{path}: no such file in {places.upstream}.{did_you_mean(path, plan.files)}"
            )
        adapted.note_patches(places.patches)
        adapted.write(places.upstream, patched.files | {path: content}, patched.executable)
        if hand_edits.edits_path(places.edits, path).exists() and not adapted.is_edited(path):
            try:
                history_of(plan, path, plan.outputs({path: plan.standing_settings(path)})[path])
            except EditConflict as conflict:
                if conflict.marked:
                    write_file(adapted.root / path, conflict.marked)
    return adapted.root / path


class _Refresh:
    def __init__(self, places: Places, reason: str) -> None:
        self.places, self.reason, self.plan = places, reason, Plan(places)
        self.adapted = AdaptedTree(places.tree) if places.tree else None
        self.patched, self.applied = _patched_tree(places)

    def _wanted(self, path: str, current: bytes | None) -> bytes | None:
        """`current` with the edit in the adapted tree, which may have started from an older text."""
        if not (self.adapted and self.adapted.is_edited(path)):
            return current
        edited = saved_like(self.adapted.read(path) or b"", current or b"")
        if has_markers(edited):
            raise EditConflict("it still has conflict markers")
        if path.endswith(".py") and parses(current or b""):
            if misencoded := new_encoding_problem(edited, current or b""):
                raise EditConflict(misencoded.message)
            try:
                parse(edited)
            except UnreadableSource as error:
                raise EditConflict(f"it is no valid Python: {error}") from error
        started_from = self.adapted.as_written(path, self.places.upstream)
        if current is None or started_from is None:
            return edited
        merged = merge_file(path, started_from, edited, current)
        if merged.conflicts:
            self._note(path, current, merged.content)
            raise EditConflict("its patch changed while it was edited. Resolve the markers in it")
        return merged.content

    def _note(self, path: str, written: bytes, shown: bytes) -> None:
        if self.adapted and self.adapted.read(path) is not None:
            write_file(self.adapted.root / path, shown)
            self.adapted.note_written(path, written)
            self.adapted.save()

    def _hand_made(self, path: str) -> bool:
        """The last patch that touches the file takes the edit."""
        applied = next(each for each in reversed(self.applied) if path in each.paths)
        wanted = self._wanted(path, self.patched.read(path))
        last = max(n for n, change in enumerate(applied.changes) if change.path == path)
        applied.changes[last] = replace(applied.changes[last], after=wanted)
        note = (
            f"# {path}: {' '.join(self.reason.split())}\n".encode()
            if self.reason != NO_REASON
            else b""
        )
        preamble = applied.preamble + note * (note not in applied.preamble)
        changed = _store_patch(
            self.places.patches / applied.patch, canonical_patches([(preamble, applied.changes)])[0]
        )
        self._note(path, wanted or b"", wanted or b"")
        return changed

    def _new_file(self, path: str) -> bool:
        content = self._wanted(path, None)
        if content is None:
            raise EditConflict("there is no such file")
        patch = canonical_patches(
            [(f"# {' '.join(self.reason.split())}\n".encode(), [Change(path, path, None, content)])]
        )[0]
        write_file(own_patch(self.places, path), patch)
        self._note(path, content, content)
        return True

    def _rule_made(self, path: str) -> bool:
        plan, places = self.plan, self.places
        settings = plan.standing_settings(path)
        output = plan.outputs({path: settings})[path]
        current = self.patched.read(path) or b""
        try:
            history = history_of(plan, path, output)
        except EditConflict as conflict:
            if not (self.adapted and self.adapted.is_edited(path)):
                raise EditConflict(f"{conflict}. Try: torchgraft edit {path}") from conflict
            history = self._resolved(path, output.diff, current)
        else:
            if holds_untracked_edits(plan, path):
                history = history.then(current, self.reason)
            history = history.then(self._wanted(path, history.final) or b"", self.reason)
        patch = patch_for(places, path, settings, output, history)
        store(places, FileOutcome(path, "adapted", output, patch, history=history))
        self._note(path, history.final, history.final)
        return patch != plan.ours.get(path, b"")

    def _resolved(self, path: str, rules_diff: bytes, current: bytes) -> History:
        """The edited file settles a conflict between the hand edits and the rules."""
        reasons = [
            why for why, _ in hand_edits.read_edits(hand_edits.edits_path(self.places.edits, path))
        ]
        base = patched_by((self.places.upstream / path).read_bytes(), rules_diff)
        reasons += [self.reason] * (self.reason != NO_REASON)
        return History([base], []).then(self._wanted(path, current) or b"", "; ".join(reasons))

    def file(self, path: str) -> FileState:
        broken = next((each for each in self.applied if each.error and path in each.paths), None)
        try:
            if broken:
                raise EditConflict(f"{broken.patch} does not apply: {broken.error}")
            if path in self.plan.foreign:
                changed = self._hand_made(path)
            elif read_inside(self.places.upstream, path) is None:
                changed = self._new_file(path)
            else:
                changed = self._rule_made(path)
        except (EditConflict, PatchError) as error:
            return FileState(path, "failed", str(error))
        return FileState(path, "refreshed" if changed else "unchanged")

    def whole_set(self, done: set[str]) -> list[FileState]:
        """Every other hand-made patch in canonical form."""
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
        texts = canonical_patches([(each.preamble, each.changes) for each in sound])
        states = [
            FileState(each.paths[0], "failed", f"{each.patch}: {each.error}")
            for each in rest
            if each.error
        ]
        for each, text in zip(sound, texts, strict=True):
            changed = bool(text) and write_file(self.places.patches / each.patch, text)
            states.append(FileState(each.paths[0], "refreshed" if changed else "unchanged"))
        return states


def _store_patch(file: Path, patch: bytes) -> bool:
    if patch:
        return write_file(file, patch)
    file.unlink()
    return True


def refresh(places: Places, names: Sequence[str] = (), reason: str = "") -> list[FileState]:
    """Puts edits into the patches. With no names: every edit, and the whole set made canonical."""
    with locked(places.patches), locked(places.tree or places.edits):
        _check_same_patches(places)
        job = _Refresh(places, reason.strip() or NO_REASON)
        paths = [tree_path(places, name) for name in names]
        if not names:
            paths = job.adapted.edited_files() if job.adapted else []
            paths += [path for path in job.plan.ours if holds_untracked_edits(job.plan, path)]
        states = [job.file(path) for path in dict.fromkeys(paths)]
        return states if names else [*states, *job.whole_set(set(paths))]


def status(places: Places) -> list[FileState]:
    """Every file with something made by hand, the urgent ones first."""
    plan, (_, applied) = Plan(places), _patched_tree(places)
    states = [
        FileState(each.paths[0], "broken", f"{each.patch}: {each.error}")
        for each in applied
        if each.error
    ]
    states += [
        FileState(
            path,
            "conflict",
            "resolve it, then: torchgraft upgrade --continue"
            if (places.patches / f"{path}{CONFLICT_SUFFIX}").exists()
            else "its conflict file is gone. To get it back: torchgraft upgrade --continue",
        )
        for path in open_conflicts(places.patches)
    ]
    if places.tree:
        tree = AdaptedTree(places.tree)
        states += [FileState(path, "modified", "not refreshed yet") for path in tree.edited_files()]
        states += [
            FileState(path, "new", f"to keep it: torchgraft refresh {path}")
            for path in tree.new_files()
        ]
    for path in plan.ours:
        if holds_untracked_edits(plan, path):
            states.append(
                FileState(
                    path, "modified", "its patch was edited directly, and is not refreshed yet"
                )
            )
    for path in hand_edits.edited_paths(places.edits):
        edits = hand_edits.read_edits(hand_edits.edits_path(places.edits, path))
        states.append(FileState(path, "edited", "; ".join(reason for reason, _ in edits)))
    return [*states, *(FileState(path, "hand-made") for path in sorted(plan.foreign))]
