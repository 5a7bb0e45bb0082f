"""Says what became of each hand patch."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise

from torchgraft.patching.diffs.writer import edits_of
from torchgraft.patching.patchset import Applied
from torchgraft.upgrade.migrating.drafting import Draft
from torchgraft.upgrade.migrating.hand_patches import changed_lines
from torchgraft.upgrade.migrating.results import MigratedPatch, Migration, Proof, Runs, Verdict
from torchgraft.upgrade.migrating.weakening import weakened_tests
from torchgraft.upgrade.migrating.workspace_files import WorkspaceFiles


def _lines_in_edits(draft: Draft) -> Counter[str]:
    """Returns how many changed lines stay as hand edits, by the name of the patch."""
    steps = [
        (name, pair)
        for each in draft.edited.values()
        for name, pair in zip(
            each.after, pairwise([each.by_rules, *each.after.values()]), strict=True
        )
    ]
    counts: Counter[str] = Counter()
    for (name, _), edits in zip(steps, edits_of([pair for _, pair in steps]), strict=True):
        counts[name] += sum(len(edit.removed) + len(edit.added) for edit in edits)
    return counts


def _verdict(applied: Applied, draft: Draft, *, stays: bool) -> Verdict:
    if stays:
        return Verdict.REMAINDER
    if any(path in draft.shared or path in draft.substitutions for path in applied.paths):
        return Verdict.PREAMBLE
    is_ruled = any(draft.outputs[path].diff for path in applied.paths if path in draft.outputs)
    return Verdict.RULES if is_ruled else Verdict.NEEDLESS


def _patches(
    draft: Draft, files: WorkspaceFiles, proofs: Mapping[str, Proof]
) -> Iterator[MigratedPatch]:
    in_edits = _lines_in_edits(draft)
    for applied in draft.hand.applied:
        name, paths = applied.patch, applied.paths
        lines, rest = changed_lines(draft.hand.text(name)), files.left_over.get(name, b"")
        left = lines if applied.error else in_edits[name] + (changed_lines(rest) if rest else 0)
        own = [proofs[path] for path in paths if path in proofs and not applied.error]
        reasons = (why.get(path) for path in paths for why in (draft.by_hand, draft.unruled))
        shown = [path for path in paths if path in proofs and proofs[path].is_evidence]
        yield MigratedPatch(
            paths[0] if paths else name,
            _verdict(applied, draft, stays=bool(left or rest or applied.error)),
            name,
            paths,
            lines,
            left,
            # What stays as it was needs no proof, but a run of some file must show the patch.
            proved=bool(own and shown)
            and not any(each.lost for each in own)
            and all(path in shown or path not in draft.edited for path in paths),
            lost=[test for each in own for test in each.lost],
            gained=[test for each in own for test in each.gained],
            failing=[test for each in own for test in each.failing],
            kept_for=[test for each in own for test in each.kept_for],
            reason=next(filter(None, reasons), ""),
            error=applied.error,
        )


def migration_of(
    draft: Draft, files: WorkspaceFiles, proofs: Mapping[str, Proof], runs: Runs | None
) -> Migration:
    shared = (draft.shared[path] for path in draft.taken if path in draft.shared)
    statements = Counter(
        text for each in shared for text in dict.fromkeys((*each.preamble.top, *each.below_imports))
    )
    replaced = Counter(each for path in draft.taken for each in draft.substitutions.get(path, ()))
    return Migration(
        files.release.workspace.root,
        files.release.name,
        list(_patches(draft, files, proofs)),
        preamble=dict(statements.most_common()),
        substitutions=dict(replaced.most_common()),
        freed=sum(len(each.freed) for each in draft.outputs.values()),
        moved=sum(len(each.moved) for each in draft.outputs.values()),
        capabilities=files.capabilities,
        weakened=weakened_tests(draft),
        runs=runs,
    )
