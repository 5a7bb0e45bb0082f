"""Writes the new set to disk: its patches, and a record of what `upgrade` wrote."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchgraft.patching.adapted_tree import digest
from torchgraft.patching.diffs.header import HAND_EDIT, Origin, header_rules, origin_of
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.unfinished import RECORD, RECORD_FORMAT, WRITING_MARK, upgrade_records
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.files import tree_files


def stored_arguments(out: Path) -> dict[str, Any] | None:
    """Returns the arguments of the upgrade that left conflicts in this folder."""
    return next((record.arguments for record in upgrade_records(out)), None)


def forget_upgrade(out: Path) -> None:
    (out / RECORD).unlink(missing_ok=True)


def _link(file: Path, target: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.symlink_to(os.path.relpath(target, file.parent.resolve()))


def unshare(out: Path, name: str) -> None:
    """Turns a linked folder above a patch into a folder of links, so that other sets do not change."""
    for folder in (out / above for above in reversed(Path(name).parents[:-1])):
        if folder.is_symlink():
            shared = folder.resolve()
            folder.unlink()
            for entry in shared.iterdir():
                _link(folder / entry.name, entry)


class NewSet:
    """The folder of the new set. In an upgrade in place, `leaving` names the old set's files in it."""

    def __init__(
        self, patches: PatchSet, arguments: dict[str, Any], leaving: Collection[str] = ()
    ) -> None:
        self.patches, self.out = patches, patches.folder
        self._arguments, self._leaving = arguments, leaving
        self._written: dict[str, list[str]] = {}
        for record in upgrade_records(self.out):
            for name, digests in record.written.items():
                self._written.setdefault(name, []).extend(digests)

    @contextmanager
    def without_old_files(self) -> Iterator[Path]:
        """Yields a folder to read, which has what will stay of `out`."""
        if not self._leaving:
            yield self.out
            return
        edits = tree_files(self.out, ".edits") if (self.out / ".edits").is_dir() else ()
        names = {*edits, *self.patches.present()}
        with tempfile.TemporaryDirectory() as scratch:
            for name in names.difference(self._leaving):
                _link(Path(scratch, name), (self.out / name).resolve())
            yield Path(scratch)

    def present(self, name: str) -> bytes | None:
        file = self.out / name
        return file.read_bytes() if file.is_file() and name not in self._leaving else None

    def may_write(self, name: str, content: bytes) -> bool:
        """Tells whether a file is free to write: only an upgrade, or the rules alone, made what is there."""
        if (present := self.present(name)) is None or present == content:
            return True
        is_intact = origin_of(present, self.out / name) == Origin.RULES
        by_rules = is_intact and HAND_EDIT not in header_rules(present)
        return by_rules or digest(present) in self._written.get(name, ())

    def was_changed(self, name: str, content: bytes) -> bool:
        """Tells whether an earlier attempt wrote just this, and somebody has worked on it since."""
        return digest(content) in self._written.get(name, ()) and not self.may_write(name, content)

    def is_old_patch_again(self, name: str, old: bytes) -> bool:
        """Tells whether an earlier attempt rewrote the patch, and it is as in the old set again."""
        written = self._written.get(name)
        return bool(written and digest(old) not in written) and self.present(name) == old

    def _save(self, conflicts: Mapping[str, str]) -> None:
        record = {
            "version": RECORD_FORMAT.version,
            "arguments": self._arguments,
            "written": self._written,
            "conflicts": conflicts,
        }
        write_file(self.out / RECORD, json.dumps(record, indent=1, sort_keys=True) + "\n")

    def _remove(self, name: str) -> None:
        unshare(self.out, name)
        (self.out / name).unlink(missing_ok=True)

    def _put(self, name: str, content: bytes, links: Mapping[str, Path]) -> None:
        file = self.out / name
        if file.is_file() and file.read_bytes() == content:
            return
        unshare(self.out, name)
        if name in links or file.is_symlink():
            file.unlink(missing_ok=True)
        if name in links:
            _link(file, links[name])
        else:
            write_file(file, content)

    @contextmanager
    def writing(
        self,
        patches: Mapping[str, bytes],
        links: Mapping[str, Path],
        conflicts: Mapping[str, str],
        held_up: Collection[str],
    ) -> Iterator[None]:
        """Writes the patches. The set counts as unfinished until the block has written the rest.

        `links` has the patches and folders that are shared with another set, and `conflicts` the
        patch that waits for each conflict. What an earlier go wrote of `held_up` stays.
        """
        staying = {name: self._written[name] for name in held_up if name in self._written}
        changed = {name for name, content in patches.items() if self.was_changed(name, content)}
        dropped = [
            name
            for name in self._written.keys() - patches.keys() - staying.keys()
            if digest(self.present(name) or b"") in self._written[name]
        ]
        # The record comes first, so that after a kill each patch is still known as ours.
        for name, content in patches.items():
            self._written[name] = sorted({*self._written.get(name, ()), digest(content)})
        self._save(conflicts)
        write_file(self.out / WRITING_MARK, "")
        for name in (*dropped, *(each for each in self._leaving if each not in patches)):
            self._remove(name)
        for name in links.keys() - patches.keys():
            if not os.path.lexists(self.out / name):
                _link(self.out / name, links[name])
        for name in patches.keys() - changed:
            self._put(name, patches[name], links)
        yield
        self._written = staying | {name: [digest(content)] for name, content in patches.items()}
        self._save(conflicts)
        (self.out / WRITING_MARK).unlink()
