"""`status`: lists what is made by hand, and what needs a person."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from torchgraft.adapt.hand_work import conflict_advice, hand_work, holds_git_markers, is_out_of_step
from torchgraft.adapt.plan import Plan, own_patch
from torchgraft.patching import hand_edits
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.diffs.header import Origin, origin_of
from torchgraft.patching.hand_edits import EditConflict, stored_edits
from torchgraft.patching.patchset import Applied, PatchedTree
from torchgraft.patching.unfinished import conflict_subject, unfinished_steps
from torchgraft.upstream.lock import files_unlike_lock
from torchgraft.workspace.places import Places, release_places
from torchgraft.workspace.releases import folder_name
from torchgraft.workspace.upstream_layout import files_of_tests, test_folders

_MOST_STALE_FILES = 10


class State(StrEnum):
    REFRESHED = "refreshed"
    UNCHANGED = "unchanged"
    FAILED = "failed"  # `refresh` could not take its edit
    WAITING = "waiting"  # it is edited in another release
    BROKEN = "broken"  # its patch does not apply, or upstream's copy was changed
    CONFLICT = "conflict"
    MODIFIED = "modified"  # it needs a refresh
    NEW = "new"  # it is in the adapted tree alone
    STALE = "stale"  # the adapted tree is older than its patch
    EDITED = "edited"  # it has stored hand edits
    HAND_MADE = "hand-made"  # no rule made its patch


@dataclass(frozen=True)
class FileState:
    path: str
    status: State
    detail: str = ""


def ruled_paths(plan: Plan) -> list[str]:
    """Returns the upstream files that have a rule-made patch, or stored edits that belong in one."""
    edited = (p for p in hand_edits.edited_paths(plan.places.edits) if p not in plan.foreign)
    paths = dict.fromkeys((*plan.ours, *edited))
    return [path for path in paths if plan.is_ruled(path)]


def waiting_edits(places: Places) -> Iterator[FileState]:
    """Yields the edits that are not refreshed in the workspace's other releases."""
    if not (chosen := places.fetched_for):
        return
    names = {folder_name(name): name for name in chosen.workspace.config.releases}
    for folder in sorted(chosen.build.parent.glob("*/")):
        release = replace(chosen, name=names.get(folder.name, folder.name))
        if folder == chosen.build or not test_folders(release.upstream):
            continue
        tree, other = AdaptedTree(folder), release_places(release)
        if patches := tree.other_patches(other.patches):
            other = replace(other, patches=patches, release=None)
        for path in tree.edited_files():
            advice = other.command("refresh", path)
            yield FileState(
                path, State.WAITING, f"it is edited in {release.name}. To take it: {advice}"
            )


def _patch_states(places: Places, applied: Sequence[Applied]) -> Iterator[FileState]:
    for each in applied:
        detail = each.failure(places.command)
        if each.clashes:
            yield FileState(each.clashes[0], State.CONFLICT, detail)
        elif each.error:
            yield FileState(each.paths[0], State.BROKEN, detail)
        elif each.merged:
            yield _mergeable(places, each.paths[0])
    for name, step in unfinished_steps(places.patches).items():
        yield FileState(conflict_subject(name), State.CONFLICT, step)


def _mergeable(places: Places, path: str) -> FileState:
    advice = f"To merge them: {places.command('refresh', path)}"
    return FileState(
        path, State.CONFLICT, f"git's merge left two sides that do not clash. {advice}"
    )


def _out_of_step(plan: Plan, path: str) -> Iterator[FileState]:
    places = plan.places
    output = plan.standing_output(path)
    try:
        work = hand_work(plan, path, output)
    except EditConflict as conflict:
        yield FileState(path, State.CONFLICT, conflict_advice(places, path, conflict))
        return
    advice = f"To take it: {places.command('refresh', path)}"
    if holds_git_markers(plan, path):
        yield _mergeable(places, path)
    elif origin_of(plan.ours.get(path, b""), own_patch(places, path)) == Origin.EDITED:
        yield FileState(
            path, State.MODIFIED, "its patch was edited directly, and is not refreshed yet"
        )
    elif work.beyond_edits:
        yield FileState(
            path, State.MODIFIED, f"its patch holds an edit that is not stored. {advice}"
        )
    elif work.beyond_patch:
        yield FileState(path, State.MODIFIED, f"its patch lacks a stored edit. {advice}")


def _tree_states(places: Places, tree: AdaptedTree, patched: PatchedTree) -> Iterator[FileState]:
    edited = tree.edited_files()
    yield from (FileState(path, State.MODIFIED, "not refreshed yet") for path in edited)
    for path in tree.new_files():
        yield FileState(path, State.NEW, f"to keep it: {places.command('refresh', path)}")
    if not tree.written:
        return
    paths = dict.fromkeys((*files_of_tests(places.upstream), *patched.files, *tree.written))
    stale = tree.outdated(places.upstream, patched.files, paths)
    for path in (path for path in stale if path in edited):
        advice = f"To merge the two: {places.command('refresh', path)}"
        yield FileState(
            path, State.STALE, f"its patch or upstream changed while it was edited. {advice}"
        )
    others = [path for path in stale if path not in edited]
    for path in others if len(others) <= _MOST_STALE_FILES else test_folders(places.upstream):
        advice = f"To update it: {places.command('apply')}"
        yield FileState(
            path, State.STALE, f"the adapted tree is older than its patches or upstream. {advice}"
        )


def file_states(places: Places) -> list[FileState]:
    """Returns the state of every file that has hand work, the urgent ones first."""
    plan, patched = Plan(places), PatchedTree(places.upstream)
    cause = f"upstream's copy is not as locked. To restore it: torchgraft fetch {places.name}"
    states = [FileState(path, State.BROKEN, cause) for path in files_unlike_lock(places)]
    urgent = list(_patch_states(places, patched.apply_set(plan.patches)))
    broken = {state.path for state in urgent if state.status == State.BROKEN}
    unsettled = [
        state
        for path in ruled_paths(plan)
        if path not in broken and path not in plan.foreign and is_out_of_step(plan, path)
        for state in _out_of_step(plan, path)
    ]
    # What knows the rules and the stored edits too says it better.
    states += [state for state in urgent if state.path not in {each.path for each in unsettled}]
    states += unsettled
    if places.tree:
        stuck = {state.path for state in states if state.status in (State.BROKEN, State.CONFLICT)}
        found = _tree_states(places, AdaptedTree(places.tree), patched)
        states += [each for each in found if each.status != State.STALE or each.path not in stuck]
    for path in hand_edits.edited_paths(places.edits):
        edits = stored_edits(places.edits, path)
        states.append(FileState(path, State.EDITED, "; ".join(reason for reason, _ in edits)))
    return [*states, *(FileState(path, State.HAND_MADE) for path in sorted(plan.foreign))]
