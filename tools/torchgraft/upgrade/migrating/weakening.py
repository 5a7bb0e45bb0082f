"""Asks `review` which of the hand edits that remain weaken a test."""

from contextlib import suppress

from torchgraft.report.findings import Finding
from torchgraft.review.engine import review_input
from torchgraft.review.inputs import Input
from torchgraft.source.logical_lines import Line
from torchgraft.source.parsing import UnreadableSource
from torchgraft.source.syntax import is_test_name
from torchgraft.upgrade.migrating.alignment import Lines
from torchgraft.upgrade.migrating.cutting import HandEdits
from torchgraft.upgrade.migrating.drafting import Draft
from torchgraft.upgrade.migrating.spelling import Difference, Spelling
from torchgraft.workspace.parallel import on_all_cores

_CHECKS = (
    *("removed-assertion", "weakened-assertion", "bypassed-assertion", "unreached-assertion"),
    *("loosened-tolerance", "lowered-precision", "fewer-dtypes"),
    *("lost-tests", "silent-skip", "wider-skip"),
)


def _suspects(edits: HandEdits) -> set[str]:
    """Returns the functions and classes with an edit that does more than bring in the device."""
    old, lines, spelling = edits.old, edits.lines, edits.spelling

    def may_weaken(number: int) -> bool:
        if now := lines.now[number]:
            is_indented = len(now.indent) > len(old.lines[number].indent)
            return is_indented or edits.differences[number] == Difference.OTHER
        return not spelling.is_gate(old.lines[number].code)

    def is_harmless(line: Line) -> bool:
        return line.is_import or spelling.only_moves(line.code)

    added = (
        edits.owner_of_added(number, line)
        for number, new in lines.added.items()
        for line in new
        if not is_harmless(line)
    )
    return {*added, *(old.owners[number] for number in filter(may_weaken, lines.changed))}


def _bystanders(edits: HandEdits, suspects: set[str]) -> set[str]:
    """Returns the tests that show nothing about the suspects, but for one of each class."""
    file = edits.old
    helpers = {name.rpartition(".")[2].encode() for name in suspects if name}
    found, classes = set(), set()
    for run in file.runs():
        test = file.owners[run.start]
        owner, _, name = test.rpartition(".")
        if not is_test_name(name) or test in suspects or owner in suspects - {""}:
            continue
        text = b"".join(line.code for line in file.lines[run.start : run.stop])
        if owner in classes and not any(helper in text for helper in helpers):
            found.add(test)
        classes.add(owner)
    return found & set(edits.new.owners)


def _blanked(file: Lines, tests: set[str]) -> bytes:
    """Returns the file with empty lines in the place of some tests."""
    pairs = zip(file.lines, file.owners, strict=True)
    return b"".join(b"\n" * x.text.count(b"\n") if name in tests else x.text for x, name in pairs)


def _versions(draft: Draft) -> list[Input]:
    """Returns each file of tests that has hand work, with what it would be without that."""
    inputs = [Input(path, each.final, each.by_rules) for path, each in draft.edited.items()]
    for path, content in draft.hand.tree.files.items():
        is_library = path.startswith("torch/") and not path.startswith("torch/testing/")
        if content and path.endswith(".py") and not is_library and path not in draft.edited:
            inputs.append(Input(path, content, draft.plan.original(path)))
    return [each for each in inputs if each.before and each.before != each.content]


def weakened_tests(draft: Draft) -> list[Finding]:
    """Returns the findings, with the lines of the adapted tree."""
    vocabulary = draft.plan.vocabulary
    spelling = Spelling(vocabulary)

    def findings(given: Input) -> list[Finding]:
        # Most tests of a large file have no edit, and reading them would take most of the time.
        with suppress(UnreadableSource):
            edits = HandEdits(given.before or b"", given.content, spelling)
            if not (suspects := _suspects(edits)):
                return []
            others = _bystanders(edits, suspects)
            given = Input(given.name, _blanked(edits.new, others), _blanked(edits.old, others))
        return review_input(given, vocabulary=vocabulary, only=_CHECKS).findings

    found = (each for own in on_all_cores(findings, _versions(draft)) for each in own)
    one_each = {(each.path, each.file_line, each.test): each for each in found}
    return sorted(one_each.values(), key=lambda each: (each.path, each.file_line))
