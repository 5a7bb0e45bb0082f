"""Gathers the hand edits of a file that has a rule-made patch, for `adapt`, `refresh` and `upgrade`."""

from dataclasses import replace

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.engine import with_lost_names
from torchgraft.adapt.plan import Plan, own_patch
from torchgraft.patching import hand_edits
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.git_conflicts import has_git_markers, versions_of
from torchgraft.patching.hand_edits import EditConflict, History, stored_edits
from torchgraft.patching.hunks import patched_by
from torchgraft.patching.reconciling import HandWork, PatchAndEdits, in_step
from torchgraft.workspace.places import Places


def is_out_of_step(plan: Plan, path: str) -> bool:
    """Tells whether a file's patch and its stored edits were written apart, or changed since."""
    if holds_git_markers(plan, path):
        return True
    return not in_step(plan.ours.get(path, b""), stored_edits(plan.places.edits, path))


def holds_git_markers(plan: Plan, path: str) -> bool:
    edits = hand_edits.edits_path(plan.places.edits, path)
    return has_git_markers(plan.ours.get(path, b"")) or (
        edits.is_file() and has_git_markers(edits.read_bytes())
    )


def hand_work(plan: Plan, path: str, output: RuleOutput) -> HandWork:
    """Returns all hand edits of a file, from its patch and its stored edits. Raises EditConflict."""
    places = plan.places
    original = plan.original(path) or b""

    def by_recorded_rules(patch: bytes) -> list[bytes]:
        # A header does not record substitutions, nor a preamble.
        recorded, standing = plan.recorded_settings(path, patch), plan.standing_settings(path)
        substituted = replace(
            recorded, substitutions=standing.substitutions, preamble=standing.preamble
        )
        outputs = (
            plan.outputs({path: each})[path] for each in dict.fromkeys((recorded, substituted))
        )
        return [patched_by(original, each.diff) for each in outputs]

    try:
        patch = versions_of(own_patch(places, path), plan.ours.get(path, b""))
    except PatchError as error:
        raise EditConflict(f"its patch cannot be read: {error}") from error
    edits = stored_edits(places.edits, path)
    by_rules = patched_by(original, output.diff)
    work = PatchAndEdits(path, original, by_rules, patch, edits, by_recorded_rules).hand_work()
    return replace(work, history=with_their_names(plan, path, work.history))


def with_their_names(plan: Plan, path: str, history: History) -> History:
    """Lets the hand edits keep a name that they took from the rules' output, if that has it no more."""
    if not (history.reasons and path.endswith(".py")) or path in plan.modules:
        return history
    content = with_lost_names(path, history.final, plan.base_settings(path))
    return History([*history.states[:-1], content], history.reasons)


def standing_history(plan: Plan, path: str, patched: bytes | None) -> History:
    """Returns a file's hand edits, if possible without running the rules. Raises EditConflict."""
    if not is_out_of_step(plan, path):
        edits = stored_edits(plan.places.edits, path)
        if recorded := hand_edits.recorded_history(edits, patched):
            return recorded
    return hand_work(plan, path, plan.standing_output(path)).history


def conflict_advice(places: Places, path: str, conflict: EditConflict) -> str:
    if conflict.marked:
        return f"{conflict}. To resolve it: {places.command('edit', path)}"
    return f"{conflict}. Mend {own_patch(places, path)}, or restore it from git"
