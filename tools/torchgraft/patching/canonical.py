"""Writes a hand-made patch as git would, so that every tool takes it."""

from collections.abc import Sequence
from dataclasses import replace

from torchgraft.patching.diff import change_diffs
from torchgraft.patching.model import Change


def _joined(changes: Sequence[Change]) -> list[Change]:
    """A series of mails may change one file several times."""
    by_path: dict[str, Change] = {}
    for change in changes:
        earlier = (
            by_path.pop(change.source, None)
            if change.renames or change.source == change.path
            else None
        )
        if earlier:
            mode = earlier.executable if change.executable is None else change.executable
            source = change.path if earlier.before is None else earlier.source
            renames = earlier.renames or (change.renames and earlier.source == earlier.path)
            change = replace(
                change, source=source, before=earlier.before, executable=mode, renames=renames
            )
        by_path[change.path] = change
    return [c for c in by_path.values() if c.before is not None or c.after is not None]


def canonical_patches(patches: Sequence[tuple[bytes, Sequence[Change]]]) -> list[bytes]:
    """Each from its words above the diff, and its changes. Empty if it changes nothing."""
    groups = [_joined(changes) for _, changes in patches]
    diffs = iter(change_diffs([change for group in groups for change in group]))
    bodies = [b"".join(next(diffs) for _ in group) for group in groups]
    words = [preamble if preamble.strip() else b"" for preamble, _ in patches]
    return [top + body if body else b"" for top, body in zip(words, bodies, strict=True)]
