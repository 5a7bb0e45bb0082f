"""Applies a folder of patches to an upstream folder, in memory."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.errors import did_you_mean
from torchgraft.patching.diffs.header import Origin, joined_items, origin_of
from torchgraft.patching.diffs.model import (
    REMOVED,
    Change,
    FileDiff,
    Patch,
    PatchError,
    UnclearPlace,
    split_lines,
)
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.folder import PatchSet, guessed_target
from torchgraft.patching.git_conflicts import Fork, fold_versions, versions_of
from torchgraft.patching.hunks import Patched, apply_hunks
from torchgraft.patching.merging.lines import has_markers, team_conflict
from torchgraft.patching.other_tools import has_even_context
from torchgraft.patching.outside import is_outside
from torchgraft.patching.placing.version import Version
from torchgraft.source.encoding import encoding_problem
from torchgraft.source.soundness import damage
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.upstream_layout import packager_hint

_PATCHES_AT_A_TIME = 32
_MOST_FAILING = 0.05
_Staged = dict[str, Version | None]


def read_inside(root: Path, path: str) -> bytes | None:
    """Reads a file, or returns None if it is missing. A link that leads out of `root` is refused."""
    file = root / path
    try:
        if not f"{os.path.realpath(file)}/".startswith(f"{os.path.realpath(root).rstrip('/')}/"):
            raise PatchError(f"{path} leaves the tree through a link")
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise PatchError(f"{path} cannot be read: {error.strerror}") from error


@dataclass(frozen=True)
class Applied:
    """The result of applying one patch."""

    patch: str  # its path under the patches folder
    paths: list[str]
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str = ""
    messages: Sequence[bytes] = (b"",)
    merged: bool = False  # it holds git's conflict markers, and its sides were merged
    clashes: list[str] = field(default_factory=list)  # the files in which that left markers
    unclear: Sequence[int] = ()  # its `@@` lines, for the hunks that a person must place
    is_exact: bool = False  # every tool applies it, with no repair, offset or fuzz

    @property
    def outside(self) -> list[str]:
        """The files that it changes in parts of the project that the upstream folder lacks."""
        return list(dict.fromkeys(change.path for change in self.changes if change.verbatim))

    def status(self, path: str) -> str:
        return "failed" if self.error else "outside" if path in self.outside else "applied"

    def failure(self, command: Callable[..., str]) -> str:
        return f"{self.patch}: {self.error}{self.advice(command)}"

    def advice(self, command: Callable[..., str]) -> str:
        """Returns a sentence to follow its error, with the command that settles it. `command` writes one."""
        if self.clashes:
            return f". To resolve it: {command('edit', self.clashes[0])}"
        flags = (word for line in self.unclear for word in ("--place", f"{self.patch}:{line}=LINE"))
        return f". To choose the line: {command('refresh', *flags)}" if self.unclear else ""


def seem_made_for_another_release(applied: Sequence[Applied]) -> bool:
    """Tells whether more patches fail than the few stale ones that any old set has."""
    return len([each for each in applied if each.error]) > _MOST_FAILING * len(applied)


@dataclass(frozen=True)
class _Side:
    """What one version of a patch makes of the files that it touches."""

    files: dict[str, bytes | None] = field(default_factory=dict)
    executable: dict[str, bool] = field(default_factory=dict)
    words: list[bytes] = field(default_factory=list)


def _misencoded(diff: FileDiff, before: bytes) -> str:
    """Names a line of the diff that is not UTF-8. Python refuses such a file, even for a comment."""
    lines = [line for hunk in diff.hunks for line in hunk.lines if not line.text.isascii()]
    foreign = next((line for line in lines if encoding_problem(line.text)), None)
    if not (foreign and diff.path.endswith(".py")):
        return ""
    start = before or b"".join(diff.hunks[0].side(without=REMOVED))
    if encoding_problem(before) or not encoding_problem(start + foreign.text):
        return ""  # the file has another encoding too
    return f"line {foreign.number} is not UTF-8, as {diff.path} is. Save the patch as UTF-8"


def _check_written(steps: Sequence[tuple[Change, Patched]]) -> None:
    """Raises PatchError if the patch breaks a file. Of several mails, only the last must leave it sound."""
    by_path: dict[str, list[tuple[Change, Patched]]] = {}
    for step in steps:
        by_path.setdefault(step[0].path, []).append(step)
    for path, own in by_path.items():
        before, (last, patched) = own[0][0].before, own[-1]
        changed = patched.changed if len(own) == 1 else None
        if before and last.after and (problem := damage(path, before, last.after, changed)):
            raise PatchError(f"{path}: {problem}" if len(by_path) > 1 else problem)


class PatchedTree:
    """The upstream folder with patches laid over it. Nothing on disk changes."""

    def __init__(
        self,
        upstream: Path,
        *,
        strict: bool = False,
        chosen: Mapping[str, Mapping[int, int]] | None = None,
    ) -> None:
        """`chosen` has, by the name of a patch, the places that a person gave to its hunks."""
        self.upstream, self._strict, self._chosen = upstream, strict, chosen or {}
        self._versions: dict[str, Version] = {}
        self.files: dict[str, bytes | None] = {}
        self.executable: dict[str, bool] = {}

    def read(self, path: str) -> bytes | None:
        return self.files[path] if path in self.files else read_inside(self.upstream, path)

    def start_from(self, versions: Mapping[str, Version]) -> None:
        self.files |= {path: version.content for path, version in versions.items()}
        self._versions |= versions

    def copy(self, *, strict: bool = False) -> "PatchedTree":
        """Returns a copy on which patches can be tried."""
        trial = PatchedTree(self.upstream, strict=strict)
        trial.files, trial._versions = dict(self.files), dict(self._versions)
        return trial

    def _missing(self, path: str) -> PatchError:
        folder = self.upstream / path.rpartition("/")[0]
        near = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
        hint = did_you_mean(path.rpartition("/")[2], near)
        if path.startswith("torch/") and not near:
            hint = " Copy it there from the installed torch; in a workspace, `fetch` does that."
        return PatchError(f"{path} is not in {self.upstream}.{hint}".removesuffix("."))

    def version(self, path: str) -> Version | None:
        """Returns the file as it is now, with what earlier patches did to it."""
        content, known = self.read(path), self._versions.get(path)
        if content is None:
            return None
        return known if known and known.content == content else Version(content)

    def _source(self, diff: FileDiff, staged: _Staged) -> tuple[str, str, Version | None]:
        """Returns the file that the diff writes, the one that it reads, and what that holds."""

        def current(path: str) -> Version | None:
            return staged[path] if path in staged else self.version(path)

        path, source = diff.path, diff.old or diff.path
        if not (diff.renames or diff.copies) and source != path:  # as in x.py.orig and x.py
            path = source = path if current(path) else source
        before = current(source)
        if before is None and diff.old:
            raise self._missing(source)
        if (not diff.old or source != path) and (present := current(path)) and present.content:
            raise PatchError(f"it makes {path}, which exists already")
        if (self.upstream / path).is_symlink() or (self.upstream / path).is_dir():
            raise PatchError(f"{path} is a link or a folder")
        if before is None and any(
            (self.upstream / above).is_file() for above in Path(path).parents
        ):
            raise PatchError(f"{path} would lie under a file")
        return path, source, before

    def _change(
        self, name: str, diff: FileDiff, staged: _Staged, notes: list[str]
    ) -> tuple[Change, Patched]:
        if diff.refusal:
            raise diff.refusal
        path, source, old = self._source(diff, staged)
        before = old.content if old else None
        misencoded = _misencoded(diff, before or b"")
        try:
            patched = apply_hunks(old or b"", diff.hunks, diff.old_blob, self._chosen.get(name))
        except PatchError as error:
            raise PatchError(misencoded) if misencoded else error from None
        notes += [*patched.warnings, *filter(None, [misencoded])]
        if old and before and diff.old_blob.strip("0") and not old.blob.startswith(diff.old_blob):
            notes.append(f"its index line names another version of {source}")
        if not diff.new and patched.content:
            raise PatchError(f"it deletes {path}, which holds more than the patch removes")
        after = patched.content if diff.new else None
        change = Change(path, source, before, after, diff.executable, diff.renames, diff.message)
        return change, patched

    def _is_outside(self, diff: FileDiff, staged: _Staged) -> bool:
        names = [name for name in (diff.old, diff.new) if name]
        return not any(name in staged or name in self.files for name in names) and all(
            is_outside(self.upstream, name, is_new=not diff.old) for name in names
        )

    def _keep(self, files: Mapping[str, bytes | None], changes: Sequence[Change]) -> None:
        self.files |= files
        self.executable |= {c.path: c.executable for c in changes if c.executable is not None}

    def apply_patch(self, name: str, patch: Patch) -> Applied:
        """Applies a patch whole, or not at all."""
        paths = list(dict.fromkeys(diff.path for diff in patch.files))
        staged: _Staged = {}
        steps, changes, warnings, is_anchored = [], [], list(patch.repairs), True
        try:
            for diff in patch.files:
                if self._is_outside(diff, staged):
                    changes.append(
                        Change(
                            diff.path,
                            diff.path,
                            None,
                            None,
                            message=diff.message,
                            verbatim=diff.text,
                        )
                    )
                    continue
                change, patched = self._change(name, diff, staged, warnings)
                steps.append((change, patched))
                changes.append(change)
                is_anchored = is_anchored and has_even_context(diff, change.before or b"")
                if change.renames:
                    staged[change.source] = None
                staged[change.path] = None if change.after is None else patched.version
            # git itself takes no notice of the index line.
            repairs = [text for text in warnings if "index line" not in text]
            if self._strict and repairs:
                raise PatchError(f"--strict refuses it: {'; '.join(repairs)}")
            _check_written(steps)
        except PatchError as error:
            which = f"{diff.path}: " if len(paths) > 1 and "hunk" in str(error) else ""
            unclear = error.header_lines if isinstance(error, UnclearPlace) else ()
            why = packager_hint(self.upstream, diff.path)
            return Applied(name, paths, [], warnings, f"{which}{error}{why}", unclear=unclear)
        self._keep({path: each.content if each else None for path, each in staged.items()}, changes)
        self._versions |= {path: each for path, each in staged.items() if each}
        return Applied(
            name,
            list(dict.fromkeys(c.path for c in changes)),
            changes,
            warnings,
            messages=patch.messages,
            is_exact=is_anchored and not repairs,
        )

    def _side(self, patch: bytes) -> _Side:
        if not patch:
            return _Side()
        trial = self.copy()
        applied = trial.apply_patch("", parse_patch(patch))
        if applied.error:
            raise PatchError(applied.error)
        if applied.outside:
            raise PatchError(f"{applied.outside[0]} is outside the upstream folder")
        paths = [p for change in applied.changes for p in (change.source, change.path)]
        is_hand_made = origin_of(patch, Path()) == Origin.HAND
        words = split_lines(b"".join(applied.messages)) if is_hand_made else []
        return _Side({path: trial.read(path) for path in paths}, trial.executable, words)

    def _joined_file(self, path: str, *sides: _Side) -> bytes | None:
        base, ours, theirs = (side.files.get(path, self.read(path)) for side in sides)
        if ours in (base, theirs) or theirs == base:
            return theirs if ours == base else ours
        if ours is None or theirs is None:
            return team_conflict(base or b"", ours or b"", theirs or b"")
        from torchgraft.patching.merging.joining import join_versions  # slow to import

        return join_versions(path, base or b"", ours, theirs)

    def _joined_sides(self, base: _Side, ours: _Side, theirs: _Side) -> _Side:
        paths = base.files | ours.files | theirs.files
        return _Side(
            {path: self._joined_file(path, base, ours, theirs) for path in paths},
            theirs.executable | ours.executable,
            ours.words
            if theirs.words == base.words
            else joined_items(base.words, ours.words, theirs.words),
        )

    def apply_fork(self, name: str, fork: Fork) -> Applied:
        """Applies the merge of two versions of a patch. Where they clash, the file gets markers."""
        try:
            side = fold_versions(fork, self._side, self._joined_sides)
        except PatchError as error:
            raise PatchError(
                f"it holds git's conflict markers, and one side does not apply: {error}"
            ) from error
        changes = [
            Change(path, path, self.read(path), content, side.executable.get(path))
            for path, content in side.files.items()
        ]
        self.files |= side.files
        self.executable |= side.executable
        applied = Applied(
            name, list(side.files), changes, messages=[b"".join(side.words)], merged=True
        )
        if clashes := [path for path, text in side.files.items() if has_markers(text or b"")]:
            from torchgraft.patching.merging.joining import first_clash  # slow to import

            cause = first_clash(side.files[clashes[0]] or b"")
            return replace(applied, clashes=clashes, error=f"git's merge left a conflict: {cause}")
        return applied

    def apply_named(self, patches: PatchSet, name: str, data: bytes | None = None) -> Applied:
        """Reads and applies one patch of a set. `data`, if given, stands for its content."""
        path = patches.file(name)
        try:
            data = patches.read(name) if data is None else data
            origin_of(data, path)  # refuses a format that is too new
            if isinstance(fork := versions_of(path, data), Fork):
                if self._strict:
                    raise PatchError("--strict refuses it: it holds git's conflict markers")
                return self.apply_fork(name, fork)
            return self.apply_patch(name, parse_patch(data))
        except PatchError as error:
            return Applied(name, [guessed_target(name)], error=str(error))

    def apply_set(self, patches: PatchSet) -> list[Applied]:
        """Applies a folder's patches in order. Most share no file, so all are first tried in parallel."""
        names = patches.names()

        def alone(name: str) -> tuple[Applied, dict[str, bytes | None]]:
            tree = PatchedTree(self.upstream, strict=self._strict, chosen=self._chosen)
            return tree.apply_named(patches, name), tree.files

        if self.files or len(names) < 2 * _PATCHES_AT_A_TIME:
            return [self.apply_named(patches, name) for name in names]
        tried = on_all_cores(alone, names, chunk=_PATCHES_AT_A_TIME)
        touched = [{*applied.paths, *written} for applied, written in tried]
        counts = Counter(path for paths in touched for path in paths)
        results = []
        for name, (applied, written), paths in zip(names, tried, touched, strict=True):
            # One that failed may have lacked a file that an earlier patch makes.
            if applied.error or any(counts[path] > 1 or path in self.files for path in paths):
                results.append(self.apply_named(patches, name))
            else:
                self._keep(written, applied.changes)
                results.append(applied)
        return results
