"""Lets patches to `torch/` take effect, and leaves the installed package as it is."""

from pathlib import Path

from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.upstream.builds import code_digest
from torchgraft.upstream.target import Target
from torchgraft.workspace.atomic import replacing_folder
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.locking import locked


def _mirror(installed: Path, mirror: Path, patched: dict[str, bytes]) -> None:
    """Links to all that no patch touches. Dynamo needs every module under one root."""
    mirror.mkdir()
    inner: dict[str, dict[str, bytes]] = {}
    for path, content in patched.items():
        name, slash, rest = path.partition("/")
        if slash:
            inner.setdefault(name, {})[rest] = content
        else:
            (mirror / name).write_bytes(content)
    for name, files in inner.items():
        _mirror(installed / name, mirror / name, files)
    for entry in installed.iterdir() if installed.is_dir() else ():
        if entry.name not in (*patched, *inner, "__pycache__"):
            (mirror / entry.name).symlink_to(entry)


def torch_overlay(tree: Path, target: Target) -> Path | None:
    """Returns a folder for PYTHONPATH that holds torch with the tree's patches, if it has any."""
    adapted = AdaptedTree(tree)
    contents = {path: adapted.read(path) for path in adapted.patched_torch_files()}
    patched = {p.removeprefix("torch/"): data for p, data in contents.items() if data is not None}
    if not patched:
        return None
    folder = cache_folder("overlays") / cache_key(
        target.torch_folder, code_digest([target.torch_folder]), sorted(patched.items())
    )
    with locked(folder):
        if not folder.is_dir():
            with replacing_folder(folder) as draft:
                _mirror(target.torch_folder, draft / "torch", patched)
                # torch finds the libraries of these packages by a path from its own folder.
                for name in ("nvidia", "torch.libs", "cusparselt"):
                    if (beside := target.torch_folder.parent / name).exists():
                        (draft / name).symlink_to(beside)
    return folder
