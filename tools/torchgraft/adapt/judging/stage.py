"""The outcome of freeing or of moving a file's tests: its edits, and the sites that are left."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torchgraft.adapt.judging.judgement import Case, Judgement
from torchgraft.adapt.sites.findings import Findings, RuleMatch
from torchgraft.adapt.sites.reasons import Reason, ReasonKind, kind_of
from torchgraft.source.edits import Splice
from torchgraft.source.file import SourceFile
from torchgraft.source.units import Unit

_UNUSED = Reason(ReasonKind.NEEDLESS, "no test here uses it")
_RUNS = Reason(ReasonKind.NEEDLESS, "it runs as it is without CUDA")


class LeftSite(NamedTuple):
    line: int
    test: str | None
    reason: str


@dataclass
class Stage:
    findings: Mapping[Unit, Findings]
    verdict: Judgement
    cases: list[Case]
    extra: list[Splice] = field(default_factory=list)

    def edits(self) -> list[RuleMatch]:
        return [edit for unit in self.verdict.rewritten for edit in self.findings[unit].edits]

    def left_sites(self, file: SourceFile) -> Iterator[LeftSite]:
        """Yields each line that still has a site, with the nearest reason."""
        reasons: dict[Unit, str] = {}
        for case in sorted(self.cases, key=lambda c: kind_of(c.reason) == ReasonKind.NOT_SELECTED):
            for unit in case.units if case.reason else ():
                reasons.setdefault(unit, case.reason)
        reached = {unit for case in self.cases for unit in case.units}
        inner = (unit for test in file.outline.inner_tests for unit in test.reach)
        unused = dict.fromkeys(inner, "its tests are made by an inner class or by a statement")
        done = set(self.verdict.rewritten)
        for unit, findings in self.findings.items():
            sites = [*findings.blockers, *(note for note in findings.notes if note.reason)]
            if unit not in done:
                sites += findings.needed_edits()
            own = findings.blockers[0].reason if findings.blockers else ""
            general = _RUNS if unit in reached else unused.get(unit, _UNUSED)
            why = own or reasons.get(unit) or general
            # In reverse, so that the first site of each line has the last word.
            lines = {file.line_of(s.node): s.reason or why for s in reversed(sites)}
            yield from (LeftSite(line, unit.name or None, reason) for line, reason in lines.items())
