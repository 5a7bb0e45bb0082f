"""`upgrade --in-place`: copies the old set aside, so that the new one is written where it was."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree, seem_made_for_another_release
from torchgraft.patching.series import SERIES_NAME
from torchgraft.patching.unfinished import WRITING_MARK, check_finished, open_conflicts
from torchgraft.upgrade.output import NewSet, forget_upgrade, stored_arguments
from torchgraft.workspace.atomic import replacing_folder, write_file
from torchgraft.workspace.files import tree_files
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import Places


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def check_record_is_here(folder: Path) -> None:
    if stored_arguments(folder) is None and (unfinished := open_conflicts(folder)):
        raise TorchgraftError(
            f"{folder}: {unfinished[0]} is in conflict, but the upgrade's record is not here, as "
            "git ignores it. Copy .upgrade/ from the checkout where it began, and pass --continue "
            "with --out. Or put the old patches back, move the conflict files away, and begin anew."
        )


def check_old_set_not_restored(folder: Path, aside: Path) -> None:
    """Raises if git has put an old patch back. Going on would write over another branch, or a stash."""
    if (folder / WRITING_MARK).exists():
        return
    new_set = NewSet(PatchSet(folder), {})
    for name in PatchSet(aside).present():
        if new_set.is_old_patch_again(name, (aside / name).read_bytes()):
            raise TorchgraftError(
                f"{folder / name} is the old patch again. Go back to the upgrade's branch or "
                "stash; or repeat the first command, to write the new set here."
            )


def _copy_aside(old: Places, aside: Path, lists: Sequence[Path]) -> None:
    folder, patches = old.patches, PatchSet.of(old)
    check_record_is_here(folder)
    check_finished(folder)
    if seem_made_for_another_release(applied := PatchedTree(old.upstream).apply_set(patches)):
        first = next(each for each in applied if each.error)
        raise TorchgraftError(
            f"{folder / first.patch} does not apply to {old.upstream}: {first.error}. "
            "Nothing was moved. Mend it, or name the set's release with --from."
        )
    edits = tree_files(folder, ".edits") if (folder / ".edits").is_dir() else ()
    write_file(aside.parent / ".gitignore", "*\n")
    with replacing_folder(aside) as draft:
        for name in (*patches.present(), *edits, *(file.name for file in lists)):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if target := patches.link_target(name):
                (draft / name).symlink_to(target)
            else:
                shutil.copy2(folder / name, draft / name)
        if series := patches.series():
            write_file(draft / SERIES_NAME, series.text)
    forget_upgrade(folder)


def _check_unchanged_since_start(patches: PatchSet, aside: Path) -> None:
    """Raises for a patch that is in neither the old set nor the new, as it could be for either release."""
    new_set, folder = NewSet(patches, {}), patches.folder
    for name in patches.present():
        if not new_set.may_write(name, _content(aside / name) or b""):
            raise TorchgraftError(
                f"{folder / name} has changed since this upgrade began. Go on with `torchgraft "
                f"upgrade --continue`, or delete {aside.parent} if the folder holds the old set."
            )


def old_files(folder: Path, aside: Path) -> set[str]:
    """Returns what the folder still has of the old set. git may have brought some of it back."""
    names = set(tree_files(aside)) - {SERIES_NAME}
    return {name for name in names if _content(folder / name) == _content(aside / name)}


def is_aside(old: Path, out: Path) -> bool:
    return old.resolve().parent == out.resolve() / ".upgrade"


def set_aside(old: Places, label: str, lists: Sequence[Path]) -> tuple[Path, list[Path]]:
    """Copies the old set and its lists aside, and returns where they are. It can be repeated after a kill."""
    if not (folder := old.patches).is_dir():
        raise TorchgraftError(f"{folder}: no such folder of patches.")
    aside = folder.absolute() / ".upgrade" / f"from-{label}"
    inside = [file for file in lists if file.resolve().parent == folder.resolve()]
    with locked(folder):
        last = stored_arguments(folder)
        if aside.exists() and (not last or Path(last["patches"]).name == aside.name):
            _check_unchanged_since_start(PatchSet.of(old), aside)
        else:
            _copy_aside(old, aside, inside)
    kept = {file: aside / file.name for file in inside if (aside / file.name).exists()}
    return aside, [kept.get(file, file) for file in lists]
