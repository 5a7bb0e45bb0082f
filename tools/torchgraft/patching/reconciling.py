"""Finds all the hand work on one file, from its rule-made patch and its stored edits.

Git may deliver the two from different commits, or with conflict markers, or only one of them.
So neither is trusted to hold all that the other does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

from torchgraft.patching.diffs.header import (
    header_states,
    is_intact,
    is_rules_alone,
    joined_items,
)
from torchgraft.patching.diffs.model import FileDiff, PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.diffs.writer import short_hash
from torchgraft.patching.fitting import apply_with_markers, unapplied
from torchgraft.patching.git_conflicts import Version, fold_versions, merge_sides
from torchgraft.patching.hand_edits import EditConflict, History, rebased, recorded_history
from torchgraft.patching.hunks import apply_hunks
from torchgraft.patching.merging.joining import (
    first_clash,
    join_versions,
    line_distance,
    over_rules,
)
from torchgraft.patching.merging.lines import has_markers

FROM_THE_PATCH = "found in the patch"
Edits = Sequence[tuple[str, FileDiff]]


@dataclass(frozen=True)
class HandWork:
    history: History  # over the rules' output of today
    beyond_edits: bool = False  # the patch holds something that the stored edits lack
    beyond_patch: bool = False  # and the other way round


@dataclass(frozen=True)
class _Step:
    reason: str
    before: bytes
    after: bytes
    name: str  # the hash that `after` had when the edit was stored


def result_name(patch: bytes) -> str:
    """Returns the hash of the file that the patch gave when it was written."""
    try:
        return parse_patch(patch).files[0].new_blob
    except PatchError:
        return ""


def _is_series(edits: Edits) -> bool:
    return all(first.new_blob == second.old_blob for (_, first), (_, second) in pairwise(edits))


def in_step(patch: bytes, edits: Edits) -> bool:
    """Tells whether the patch was made from just these edits, and has not been changed."""
    if not edits:
        return is_rules_alone(patch)
    return is_intact(patch) and _is_series(edits) and result_name(patch) == edits[-1][1].new_blob


def _series(steps: Sequence[_Step]) -> Iterator[History]:
    """Yields the runs of steps in which each starts from the one before. A merge leaves several."""
    run: History | None = None
    for step in steps:
        if run and run.final != step.before:
            yield run
            run = None
        run = run or History([step.before], [])
        run = History([*run.states, step.after], [*run.reasons, step.reason])
    if run:
        yield run


@dataclass(frozen=True)
class PatchAndEdits:
    """A file's patch and its stored edits, which may disagree."""

    path: str
    original: bytes
    by_rules: bytes
    patch: Version
    edits: Edits
    by_recorded_rules: Callable[[bytes], list[bytes]]  # under the options in a patch's header

    def _content(self, patch: bytes) -> bytes:
        diff = parse_patch(patch).files[0]
        if is_intact(patch):  # then it is upstream that has changed, if it does not fit
            return apply_with_markers(self.original, diff)
        return apply_hunks(self.original, diff.hunks, diff.old_blob).content

    def _exact_states(self, seeds: Sequence[bytes]) -> dict[str, bytes]:
        """Returns, by their hashes, the seeds and the states that taking edits back out of them gives."""
        known = {short_hash(seed): seed for seed in seeds}
        for _, diff in reversed(self.edits):
            if diff.new_blob in known and diff.old_blob not in known:
                with suppress(PatchError):
                    earlier = unapplied(known[diff.new_blob], diff)
                    known[short_hash(earlier)] = earlier
        for seed in seeds:
            if recorded := recorded_history(self.edits, seed):
                known[short_hash(recorded.states[0])] = recorded.states[0]
        return known

    @cached_property
    def _known(self) -> dict[str, bytes]:
        seeds = [self.original, self.by_rules]
        for patch in merge_sides(self.patch):
            with suppress(PatchError):
                seeds.append(self._content(patch))
        known = self._exact_states(seeds)
        if self.edits and self.edits[0][1].old_blob not in known:
            outputs = (self.by_recorded_rules(patch) for patch in merge_sides(self.patch))
            known |= {short_hash(each): each for found in outputs for each in found}
        return known

    @cached_property
    def _steps(self) -> list[_Step]:
        known, last, steps = dict(self._known), self.by_rules, []
        for reason, diff in self.edits:
            before = known.get(diff.old_blob, last)
            last = known[diff.new_blob or "-"] = apply_with_markers(before, diff)
            steps.append(_Step(reason, before, last, diff.new_blob))
        return steps

    def _stored(self) -> History:
        """Returns the stored edits over the rules' output of today. Raises EditConflict."""
        history, cause = History([self.by_rules], []), ""
        for run in _series(self._steps):
            reasons = "; ".join(run.reasons)
            if history.reasons:
                content = join_versions(
                    self.path, run.states[0], run.final, history.final, self.by_rules
                )
                history = history.then(content, reasons)
                continue
            try:
                history = rebased(self.path, run, self.by_rules, over_rules)
            except EditConflict as conflict:
                # The other runs go in too, as the resolution of this text replaces them all.
                history, cause = history.then(conflict.marked or run.final, reasons), str(conflict)
        if has_markers(history.final):
            cause = cause or f"its hand edits do not fit: {first_clash(history.final)}"
            raise EditConflict(cause, history.final)
        return history

    def _over_rules(self, patch: bytes) -> bytes:
        """Returns what the patch gives, with today's rules in place of those that it was made with."""
        if is_rules_alone(patch):
            return self.by_rules
        content, names = self._content(patch), {*header_states(patch), result_name(patch)}
        starts = [self.by_rules]
        if short_hash(self.by_rules) not in names:
            starts += self.by_recorded_rules(patch)
            starts += filter(None, (self._known.get(diff.old_blob) for _, diff in self.edits[:1]))
        # Each is the rules' work alone. So a wrong choice keeps too much, and never too little.
        start = min(starts, key=lambda s: (short_hash(s) not in names, line_distance(s, content)))
        return over_rules(self.path, start, content, self.by_rules).content

    def _steps_in(self, patch: bytes) -> list[str]:
        """Returns the names of the states that the patch came through."""
        names, result = [step.name for step in self._steps], result_name(patch)
        reached = names[: names.index(result) + 1] if result in names else []
        return [*header_states(patch), *(reached if _is_series(self.edits) else [])]

    def _lacking(self, content: bytes, stored: History | None) -> list[_Step]:
        """Returns the stored edits that the patch was made without."""
        names: list[str] = fold_versions(self.patch, self._steps_in, joined_items)
        held = set(names)
        if stored and len(stored.reasons) == len(self._steps):
            # Under other rules, the same edits have other hashes.
            reached = stored.states.index(content) if content in stored.states else 0
            pairs = enumerate(zip(self._steps, stored.states[1:], strict=True))
            held |= {
                step.name for n, (step, now) in pairs if n < reached or short_hash(now) in held
            }
        return [step for step in self._steps if step.name not in held]

    def _adds_nothing(self) -> bool:
        """Tells whether the patch holds only the work of the rules and of the first stored edits."""
        if not isinstance(self.patch, bytes):
            return False
        ends = range(len(self.edits) + 1)
        later = set(header_states(self.patch)) - {result_name(self.patch)}
        return any(
            in_step(self.patch, self.edits[:end])
            and not later.intersection(diff.new_blob for _, diff in self.edits[end:])
            for end in reversed(ends)
        )

    def hand_work(self) -> HandWork:
        """Joins the patch's edits with the stored ones. Raises EditConflict, which shows every side."""
        if self._adds_nothing():
            is_whole = isinstance(self.patch, bytes) and in_step(self.patch, self.edits)
            return HandWork(self._stored(), beyond_patch=not is_whole)
        try:
            content = patched = fold_versions(
                self.patch, self._over_rules, partial(join_versions, self.path)
            )
        except PatchError as error:
            raise EditConflict(f"its patch does not apply: {error}") from error
        stored = None
        with suppress(EditConflict):
            stored = self._stored()
        for run in _series(self._lacking(content, stored)):
            content = join_versions(self.path, run.states[0], run.final, content, self.by_rules)
        if has_markers(content):
            raise EditConflict(f"its hand edits conflict: {first_clash(content)}", content)
        if stored:
            history = stored.then(content, FROM_THE_PATCH)
        else:
            reasons = "; ".join(dict.fromkeys(reason for reason, _ in self.edits))
            history = History([self.by_rules], []).then(content, reasons)
        return HandWork(history, not stored or content != stored.final, content != patched)
