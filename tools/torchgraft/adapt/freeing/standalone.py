"""Finds the edits that need no judgement, as they change nothing where the tests run already."""

from collections.abc import Iterator, Sequence

from torchgraft.adapt.freeing.freer import Freeing
from torchgraft.adapt.judging.judgement import Case
from torchgraft.adapt.sites.findings import Finder, RuleMatch
from torchgraft.adapt.sites.rule import Rule
from torchgraft.source.guards import Guard
from torchgraft.source.syntax import last_name


def _reaches_other_devices(case: Case, freeing: Freeing) -> bool:
    if "onlyCPU" in map(last_name, case.test.node.decorator_list):
        return False
    is_selected = not freeing.settings.reason_to_stay(case.test)
    return is_selected and (case.rewritten or not case.is_gated)


def standalone_edits(freeing: Freeing, rules: Sequence[Rule]) -> Iterator[RuleMatch]:
    """Yields the edits that can serve a selected test. `freeing` must have judged its tests."""
    settings = freeing.settings
    rules = [each for each in rules if each.name not in settings.rules_off]
    if not rules:
        return
    finder = Finder(freeing.file, rules, (), ())
    for unit in freeing.outline.units:
        if not (
            finder.is_worth_a_look(unit.node) and (edits := finder.find(freeing.site(unit)).edits)
        ):
            continue
        if cases := freeing.users.get(unit):
            if any(_reaches_other_devices(case, freeing) for case in cases):
                yield from edits
        # Its tests are in another file, or are generated.
        elif "" in settings.tests and not freeing.gates.over_statement(unit):
            guard = freeing.conditions.guard
            yield from (edit for edit in edits if Guard.AVAILABLE not in guard(edit.node))
