"""Writes a hand-made patch as git would, so that every tool takes it."""

from collections.abc import Sequence
from dataclasses import replace

from torchgraft.patching.diffs.model import Change
from torchgraft.patching.diffs.writer import change_diffs


def _joined(changes: Sequence[Change]) -> list[Change]:
    """Joins the changes of each file into one, as one message may stand above several."""
    by_path: dict[str, Change] = {}
    for change in (each for each in changes if not each.verbatim):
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
    inside = [c for c in by_path.values() if c.before is not None or c.after is not None]
    return [*(change for change in changes if change.verbatim), *inside]


def canonical_patches(patches: Sequence[tuple[Sequence[bytes], Sequence[Change]]]) -> list[bytes]:
    """Writes each patch from its messages and its changes. It is empty if it changes nothing."""
    mails = [
        [_joined([c for c in changes if c.message == number]) for number in range(len(messages))]
        for messages, changes in patches
    ]
    diffs = iter(change_diffs([change for patch in mails for mail in patch for change in mail]))
    texts = []
    for (messages, _), patch in zip(patches, mails, strict=True):
        bodies = [b"".join(next(diffs) for _ in mail) for mail in patch]
        parts = (words + body for words, body in zip(messages, bodies, strict=True))
        texts.append(b"".join(parts) if any(bodies) else b"")
    return texts


def canonical_patch(messages: Sequence[bytes], changes: Sequence[Change]) -> bytes:
    return canonical_patches([(messages, changes)])[0]
