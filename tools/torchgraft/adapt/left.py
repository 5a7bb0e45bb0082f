"""Narrows the sites that are left to those of the tests that a command selects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgraft.adapt.judging.stage import LeftSite
from torchgraft.adapt.patches import AdaptResult, FileOutcome
from torchgraft.adapt.settings.file_settings import covers
from torchgraft.ids import join_name
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource, source_bytes
from torchgraft.workspace.selectors import Selector


def _reached(upstream: Path, outcome: FileOutcome, names: tuple[str, ...]) -> list[LeftSite]:
    left = outcome.output.left
    if "" in names or not left:
        return left
    if not names:  # a helper that came with the selected tests
        return []
    try:
        file = SourceFile(outcome.path, source_bytes(upstream / outcome.path))
        units = {unit for test in file.outline.tests if covers(names, test) for unit in test.reach}
    except (UnreadableSource, RecursionError):
        return left
    # Under a hand-made patch, lines have shifted. So a function is known by its name.
    functions = {unit.name for unit in units if not unit.runs_on_import}
    statements = (unit.node for unit in units if unit.runs_on_import)
    spans = [range(file.first_line(node), file.line_at(file.end(node)) + 1) for node in statements]
    return [s for s in left if s.test in functions or any(s.line in span for span in spans)]


def left_of_selected(result: AdaptResult, selectors: Sequence[str], upstream: Path) -> AdaptResult:
    """Returns the result with only the sites that the selected tests reach."""
    if not selectors:
        return result
    parsed, files = [Selector.parse(text, upstream) for text in selectors], []
    for file in result.files:
        names = tuple(join_name(each.names) for each in parsed if each.covers_file(file.path))
        files.append(
            replace(file, output=replace(file.output, left=_reached(upstream, file, names)))
        )
    return replace(result, files=files)
