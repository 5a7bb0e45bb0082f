"""Shows each node of a unit to the rules, and gathers what they find."""

import ast
import re
import traceback
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import GeneratorType

from torchgraft.adapt.sites.rule import Edit, Finding, Harmless, Left, Needs, Role, Rule, Site
from torchgraft.backends.capabilities import Capability
from torchgraft.source.edits import Replaced, Splice
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import callee_of, dotted

_PLAIN_START = re.compile(r"\w\w[^|]*")
_IN_A_PATTERN = Left("in a pattern of `match`, a variable would match everything")


class RuleFailed(Exception):
    """A rule raised an error, or gave an answer that cannot be used. The message names the rule."""


@dataclass(frozen=True)
class RuleMatch:
    """One answer of a rule about one node."""

    node: ast.AST
    rule: str
    splices: tuple[Splice, ...] = ()
    role: Role = Role.USE
    reason: str = ""
    capability: Capability | None = None


@dataclass
class Findings:
    """The rules' answers about one unit."""

    edits: list[RuleMatch] = field(default_factory=list)
    blockers: list[RuleMatch] = field(default_factory=list)
    notes: list[RuleMatch] = field(default_factory=list)
    needs: list[RuleMatch] = field(default_factory=list)

    @property
    def matches(self) -> list[RuleMatch]:
        return [*self.edits, *self.blockers, *self.notes, *self.needs]

    def has(self, role: Role) -> bool:
        return any(edit.role == role for edit in self.edits)

    def needed_edits(self) -> list[RuleMatch]:
        return [edit for edit in self.edits if edit.role != Role.OPTIONAL]

    def capabilities(self) -> frozenset[Capability]:
        matches = (*self.needed_edits(), *self.needs)
        return frozenset(each.capability for each in matches if each.capability)


def answered_names(findings: Findings) -> frozenset[str]:
    """Returns the names that rules have dealt with, so that their definitions need not be judged."""
    gates = (each.node for each in findings.edits if each.role == Role.GATE or each.capability)
    inner = [node for gate in gates for node in ast.walk(gate)]
    nodes = [*inner, *(each.node for each in findings.matches)]
    return frozenset(dotted(callee_of(node)) for node in nodes)


@cache
def _pattern(words: tuple[str, ...]) -> re.Pattern[bytes]:
    alternatives = set()
    for text in words:
        alternatives.update([text] if "(" in text else text.split("|"))
    # Grouped by their first letter, the words are found in half the time.
    by_start: dict[str, list[str]] = {}
    for word in sorted(alternatives):
        start = word[0] if _PLAIN_START.fullmatch(word) else ""
        by_start.setdefault(start, []).append(word.removeprefix(start))
    groups = (f"{start}(?:{'|'.join(rests)})" for start, rests in by_start.items())
    return re.compile("|".join(groups).encode())


def _patterns(rules: Sequence[Rule], names: Collection[str]) -> list[re.Pattern[bytes]] | None:
    """Returns what code must hold, in lower case, for a rule to be shown it. None if any code will do."""
    if not all(each.words for each in rules):
        return None
    of_rules = _pattern(tuple(each.words or "" for each in rules))
    spelt = (name.lower().encode() for name in sorted(names))
    if others := [re.escape(name) for name in spelt if not of_rules.search(name)]:
        return [of_rules, re.compile(b"|".join(others))]
    return [of_rules]


def mentions(data: bytes, rules: Sequence[Rule], names: Collection[str]) -> bool:
    """Tells whether any of the rules would be shown a node of this file."""
    if not rules:
        return False
    patterns, lower = _patterns(rules, names), data.lower()
    return patterns is None or any(each.search(lower) for each in patterns)


class Finder:
    """Runs the rules over the units of one file."""

    def __init__(
        self, file: SourceFile, rules: Sequence[Rule], off: Collection[str], names: Collection[str]
    ) -> None:
        """`off` are rules that an adapter turns off. `names` are worth a look wherever they are."""
        self._file, self._off = file, off
        self._by_type: dict[type, list[Rule]] = {}
        for each in rules:
            for kind in each.nodes:
                self._by_type.setdefault(kind, []).append(each)
        self._offsets: list[int] | None = None
        if patterns := _patterns(rules, names):
            lower = file.data.lower()
            self._offsets = sorted(m.start() for each in patterns for m in each.finditer(lower))

    def _has_word(self, start: int, end: int) -> bool:
        if self._offsets is None:
            return True
        index = bisect_left(self._offsets, start)
        return index < len(self._offsets) and self._offsets[index] < end

    def is_worth_a_look(self, root: ast.AST) -> bool:
        """Tells whether a unit holds any word that the rules look for."""
        file = self._file
        return self._has_word(file.line_start(file.first_line(root)), file.end(root))

    def find(self, site: Site) -> Findings:
        file, result = self._file, Findings()
        if not self.is_worth_a_look(site.unit.node):
            return result
        closed: set[ast.AST] = set()  # nothing under these is looked at
        taken = Replaced(file)
        parents, by_type = file.parents, self._by_type
        for node in site.unit.nodes:
            kind = type(node)
            if (
                (closed and parents.get(node) in closed)
                or (kind in by_type and not self._visit(node, site, result, taken))
                or kind is ast.JoinedStr  # the positions inside an f-string are unreliable
            ):
                closed.add(node)
        return result

    def _visit(self, node: ast.AST, site: Site, result: Findings, taken: Replaced) -> bool:
        """Gives the node to the first rule with an answer. Returns whether to look inside it."""
        if self._offsets is not None or taken:
            start, end = self._file.start(node), self._file.end(node)
            if not self._has_word(start, end):
                return isinstance(node, ast.stmt)  # its decorators stand above its start
            # An attribute's own word is at its end.
            if taken.covers(end - 1 if isinstance(node, ast.Attribute) else start, end):
                return True
        for each in self._by_type[type(node)]:
            if findings := _answers(each, node, site):
                if each.name in self._off:
                    findings = [_turned_off(each, finding) for finding in findings]
                if self._is_in_pattern(node):
                    findings = [_IN_A_PATTERN if isinstance(f, Edit) else f for f in findings]
                for finding in findings:
                    _record(node, each, finding, result, taken)
                return not any(self._closes(node, finding) for finding in findings)
        return True

    def _is_in_pattern(self, node: ast.AST) -> bool:
        return any(isinstance(each, ast.pattern) for each in self._file.ancestors(node))

    def _closes(self, node: ast.AST, finding: Finding) -> bool:
        if isinstance(finding, Edit):
            return False
        if isinstance(node, ast.Attribute):
            return bool(self._file.qualified(node))  # its parts are no sites of their own
        return isinstance(finding, Harmless)


def _answers(rule: Rule, node: ast.AST, site: Site) -> list[Finding]:
    try:
        answers = rule.look(node, site)
        if type(answers) is not GeneratorType and not isinstance(answers, Iterable):
            raise RuleFailed(f"the rule {rule.name} must give its answers with `yield`")
        return [*answers]
    except (RecursionError, RuleFailed):
        raise
    except Exception as error:  # a user's rule may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        rules_file = frames[:2][-1].filename  # the first frame is this function's
        place = f"{rules_file}: line {[f.lineno for f in frames if f.filename == rules_file][-1]}"
        cause = f"{type(error).__name__}: {error}"
        raise RuleFailed(f"the rule {rule.name} failed at {place}: {cause}") from error


def _turned_off(rule: Rule, finding: Finding) -> Finding:
    if isinstance(finding, Edit):
        return Left(f"an adapter turns the rule {rule.name} off")
    return finding


def _record(node: ast.AST, rule: Rule, finding: Finding, result: Findings, taken: Replaced) -> None:
    if isinstance(finding, Edit):
        splices = [finding.splices] if isinstance(finding.splices, Splice) else finding.splices
        edit = RuleMatch(node, rule.name, tuple(splices), finding.role, "", finding.capability)
        result.edits.append(edit)
        taken.add(splices)
    elif isinstance(finding, Left):
        result.blockers.append(RuleMatch(node, rule.name, reason=finding.reason))
    elif isinstance(finding, Harmless):
        result.notes.append(RuleMatch(node, rule.name, reason=finding.reason))
    elif isinstance(finding, Needs):
        result.needs.append(RuleMatch(node, rule.name, capability=finding.capability))
    else:
        given = type(finding).__name__
        raise RuleFailed(f"the rule {rule.name} must yield Edit, Left or Harmless, not {given}")
