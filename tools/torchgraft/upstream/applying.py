"""`apply`, for a release of the workspace or for folders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from torchgraft.options import Flag
from torchgraft.patching.apply import ApplyResult, apply_patches
from torchgraft.patching.folder import PatchSet
from torchgraft.upstream.lock import check_as_locked
from torchgraft.workspace.context import Context
from torchgraft.workspace.places import Places, TreeOptions


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(TreeOptions):
    strict: Annotated[bool, Flag("Refuse repairs, offsets and fuzz.")] = False


def supply_patched_torch(places: Places, patches: PatchSet, also: Sequence[str] = ()) -> None:
    """Copies the files of torch that `patches` target into a workspace's upstream folder."""
    if places.fetched_for:
        from torchgraft.upstream.torch_files import named_torch_files, supply_torch_files  # slow

        own = PatchSet(places.fetched_for.patches)  # it is always looked at
        named = () if patches == own else named_torch_files(patches)
        supply_torch_files(places.fetched_for, also=[*also, *named])


def apply_places(places: Places, *, strict: bool = False) -> ApplyResult:
    check_as_locked(places)
    if places.release:
        places.patches.mkdir(parents=True, exist_ok=True)
    supply_patched_torch(places, PatchSet.of(places))
    applied = apply_patches(
        places.upstream, places.patches, places.adapted_tree(), strict=strict, series=places.series
    )
    return replace(applied, flags=places.flags)


def apply(options: ApplyOptions, context: Context) -> ApplyResult:
    return apply_places(options.places(context), strict=options.strict)
