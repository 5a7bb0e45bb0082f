"""`apply`, for a release of the workspace or for folders."""

from torchgraft.patching.apply import ApplyResult, apply_patches
from torchgraft.workspace.places import Places


def apply_places(places: Places, *, strict: bool = False) -> ApplyResult:
    if places.release:
        from torchgraft.upstream.torch_files import supply_torch_files  # slow to import

        places.patches.mkdir(parents=True, exist_ok=True)
        supply_torch_files(places.release)
    return apply_patches(places.upstream, places.patches, places.adapted_tree(), strict=strict)
