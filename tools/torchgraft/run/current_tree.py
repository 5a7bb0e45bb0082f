"""Makes sure that the tree in which tests run is up to date with its patches."""

from dataclasses import replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.apply import ApplyResult, source_stamp
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.unfinished import check_finished
from torchgraft.upstream.applying import apply_places
from torchgraft.upstream.lock import check_as_locked
from torchgraft.workspace.layout import Release, Workspace
from torchgraft.workspace.places import Places, find_places, release_places
from torchgraft.workspace.releases import folder_name
from torchgraft.workspace.upstream_layout import test_folders

_MOST_NAMED = 10


def check_whole(applied: ApplyResult) -> None:
    """Refuses a tree that lacks a patch, as its results would say nothing about that patch."""
    problems = [applied.failure(patch) for patch in applied.patches if patch.error]
    problems += [f"the upgrade is not finished. {step}" for step in applied.unfinished]
    clashes = {path for patch in applied.patches for path in patch.clashes}
    problems += [
        f"{path} was edited before its patch or upstream changed. "
        f"To merge the two: {applied.command('refresh', path)}"
        for path in applied.behind
        if path not in clashes
    ]
    if problems:
        more = [f"and {len(problems) - _MOST_NAMED:,} more"] if problems[_MOST_NAMED:] else []
        heading = f"{applied.tree} lacks a part of its patches, so no test is run. Mend this first:"
        raise TorchgraftError("\n  ".join([heading, *problems[:_MOST_NAMED], *more]))


def _release_of(adapted: AdaptedTree, workspace: Workspace | None) -> Release | None:
    """Returns the release whose upstream folder it was written from, or else whose own tree it is."""
    folder = adapted.upstream or adapted.root.resolve()
    if not (workspace := Workspace.find(folder) or workspace):
        return None
    names = {folder_name(name): name for name in workspace.config.releases}
    release = Release(workspace, names.get(folder.name, folder.name))
    return release if folder in (release.upstream.resolve(), release.build.resolve()) else None


def _source_places(adapted: AdaptedTree, release: Release | None) -> Places | None:
    if release and adapted.upstream in (None, release.upstream.resolve()):
        places = release_places(release)
        if adapted.root.resolve() != release.build.resolve():
            places = replace(places, tree=adapted.root)
        places = replace(places, series=adapted.series)
        other = adapted.other_patches(places.patches)
        return replace(places, patches=other, release=None) if other else places
    upstream, patches = adapted.upstream, adapted.patches
    if upstream and patches and test_folders(upstream) and patches.exists():
        return replace(find_places(None, upstream, patches, adapted.root), series=adapted.series)
    return None


def _check_by_time(adapted: AdaptedTree, patches: Path) -> None:
    """Refuses a tree that is older than its patches, where it cannot be written again."""
    patch_set = PatchSet(patches, adapted.series)
    files = list(map(patch_set.file, patch_set.present()))
    folders = {patches, *(p for file in files for p in file.parents if p.is_relative_to(patches))}
    changed = [each for each in (*files, *folders) if each.stat().st_mtime_ns > adapted.saved_at()]
    failed = (
        file
        for file in files
        for path in patch_set.paths(patch_set.name(file))
        if path in adapted.written and not adapted.was_patched(path)
    )
    if doubtful := next(iter(changed), None) or next(failed, None):
        raise TorchgraftError(
            f"{adapted.root} may lack {doubtful}, so no test is run. "
            "Repeat the `torchgraft apply` that wrote it."
        )


def make_current(tree: Path, workspace: Workspace | None, own: Release | None = None) -> list[str]:
    """Applies the patches again if they or upstream have changed. Returns warnings.

    An edit that is not refreshed stays. A folder that `apply` did not write is left alone.
    """
    adapted = AdaptedTree(tree)
    if not (adapted.written and (own or adapted.patches or tree.parent.name == "build")):
        return []
    if not (places := _source_places(adapted, own or _release_of(adapted, workspace))):
        if adapted.patches and adapted.patches.exists():
            check_finished(adapted.patches)
            _check_by_time(adapted, adapted.patches)
            return []
        return [f"the patches that {tree} was written from are not here, so it may be out of date"]
    check_as_locked(places)
    check_finished(places.patches)
    if adapted.source.stamp != source_stamp(places.upstream, PatchSet.of(places)):
        check_whole(apply_places(places))
    return []
