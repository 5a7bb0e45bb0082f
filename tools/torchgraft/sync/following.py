"""Applies the patches of a release that follows a branch, where some may no longer fit."""

import shutil
from dataclasses import replace
from pathlib import Path

from torchgraft.adapt.patches import patch_for
from torchgraft.adapt.plan import Plan, own_patch
from torchgraft.patching.apply import ApplyResult
from torchgraft.upstream.applying import apply_places
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import Places


def _apply_aside(places: Places, name: str, patches: dict[Path, bytes]) -> ApplyResult:
    """Applies patches into a tree of their own, which a later `run` never takes for the release's."""
    tree = places.adapted_tree().with_name(f"{places.adapted_tree().name}-{name}")
    folder = tree.with_name(f".{tree.name}-patches")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for path, content in patches.items():
        write_file(folder / path, content)
    return apply_places(replace(places, patches=folder, tree=tree, release=None))


def apply_nothing(places: Places) -> ApplyResult:
    return _apply_aside(places, "unpatched", {})


def apply_around_conflicts(
    places: Places, applied: ApplyResult, not_adapted: list[str]
) -> tuple[ApplyResult, list[str]]:
    """Applies only the rules to files whose hand edits no longer fit, and returns those files."""
    failed = {path for patch in applied.patches if patch.error for path in patch.paths}
    in_conflict = sorted(failed.union(not_adapted))
    if not in_conflict:
        return applied, []
    sound = (each for each in applied.patches if set(each.paths).isdisjoint(in_conflict))
    patches = {Path(e.patch): (places.patches / e.patch).read_bytes() for e in sound if not e.error}
    plan = Plan(places)
    present = [path for path in in_conflict if (places.upstream / path).is_file()]
    settings = {path: plan.standing_settings(path) for path in present}
    for path, output in plan.outputs(settings).items():
        if patch := patch_for(places, path, settings[path], output, None):
            patches[own_patch(places, path).relative_to(places.patches)] = patch
    return _apply_aside(places, "rules-only", patches), in_conflict
