"""Gathers the hand edits of a file that has a rule-made patch, for `adapt`, `refresh` and `upgrade`."""

from dataclasses import replace

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.engine import with_names_for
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
    gathering = PatchAndEdits(path, original, by_rules, patch, edits, by_recorded_rules)
    try:
        return gathering.hand_work()
    except EditConflict:
        # An edit may read a name that the rules once brought into the file, and no longer do.
        lines = (line for _, diff in edits for hunk in diff.hunks for line in hunk.lines)
        added = b"".join(line.text for line in lines if line.mark == b"+")
        wider = with_names_for(added, path, by_rules, plan.base_settings(path))
        if wider == by_rules:
            raise
    work = replace(gathering, by_rules=wider).hand_work()
    return replace(
        work, history=History([by_rules, *work.history.states[1:]], work.history.reasons)
    )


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
