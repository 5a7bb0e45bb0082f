"""Names the files that conda-forge changed with its own patches, from the recipe in its package."""

import json
from pathlib import Path

import yaml

from torchgraft.patching.folder import PatchSet
from torchgraft.upstream.conda_source import package_folder
from torchgraft.upstream.lock import Lock
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_folder
from torchgraft.workspace.upstream_layout import PACKAGER_NOTE


def _patches_by_file(package: Path) -> dict[str, list[str]]:
    """Returns the recipe's patches for each file that the package holds, as a test or in torch."""
    recipe = package / "info/recipe"
    sources = yaml.safe_load((recipe / "meta.yaml").read_bytes()).get("source") or []
    roots = (package / "info/test", *package.glob("lib/python*/site-packages"))
    found: dict[str, list[str]] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        for name in source.get("patches") or ():
            # A recipe that builds several packages keeps its patches in parent/.
            patch = recipe / name if (recipe / name).exists() else recipe / "parent" / name
            for path in PatchSet(patch.parent).paths(patch.name):
                if any((root / path).is_file() for root in roots):
                    found.setdefault(path, []).append(patch.name)
    return dict(sorted(found.items()))


def note_conda_patches(upstream: Path, lock: Lock, torch: Path | None) -> list[str]:
    """Notes the patched files in the upstream folder. Returns a warning if they are not known.

    The files of torch count only if `torch`, the installed folder, is of the same package.
    """
    package = package_folder(lock.release, lock.build or "")
    # It lies beside the cached tree, which may be carried to a host that lacks the package.
    stored = cache_folder("trees") / f"{package.name}.json"
    if not stored.exists() and (package / "info/recipe/meta.yaml").exists():
        write_file(stored, json.dumps(_patches_by_file(package)))
    if not stored.exists():
        return [
            f"conda-forge may have patched these tests, but {package} has no recipe to say where. "
            f"To download it: torchgraft fetch {lock.release} --update"
        ]
    prefixes = torch.parents if torch else ()
    is_installed = any((each / f"conda-meta/{package.name}.json").exists() for each in prefixes)
    known = json.loads(stored.read_bytes())
    own = {p: names for p, names in known.items() if is_installed or not p.startswith("torch/")}
    write_file(upstream / PACKAGER_NOTE, json.dumps(own, indent=1))
    return []
