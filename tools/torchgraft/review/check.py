"""Defines a check, its messages and its examples."""

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice


@dataclass(frozen=True)
class Message:
    """A text that a check may say: what is wrong, and when that shows, each in English and Chinese.

    A text may hold `{name}` for a word that is given to `at`, where a node stands for the start of
    its text. `{code}` is the reported node, unless another is given. `{device.label}`,
    `{device.device_type}` and `{device.package}` describe the accelerator under review.
    """

    severity: Severity
    says: tuple[str, str]
    when: tuple[str, str]
    # Its English text in the release whose baselines know it, if that was another.
    formerly: str = ""

    def at(
        self, node: ast.AST, *fix: Splice, safe: bool = False, old: bool = False, **words: object
    ) -> "Remark":
        """Says this about a node.

        `fix` becomes the suggestion, and `safe` lets `--fix` apply it. `old` means that the node
        is one of the file before the change.
        """
        return Remark(self, node, old, list(fix), safe, words)


@dataclass(frozen=True)
class Remark:
    """A message about a node. The engine turns it into a finding."""

    message: Message
    node: ast.AST
    old: bool = False
    fix: list[Splice] = field(default_factory=list)
    safe: bool = False
    words: dict[str, object] = field(default_factory=dict)
    machine: str | None = None  # the type of the device that it shows with
    test: str | None = None  # the one that shows it, if the node may lie outside that test

    def about(self, key: Key) -> "Remark":
        return replace(self, test=key.dotted)


CheckFunction = Callable[[Subject], Iterable[Remark]]


@dataclass(frozen=True)
class Check:
    name: str
    needs_whole_file: bool
    look: CheckFunction
    for_any_code: bool = False
    fails_when_run: bool = False
    yields_to: tuple[str, ...] = ()

    @property
    def explanation(self) -> str:
        return inspect.getdoc(self.look) or ""


def check(
    name: str,
    *,
    needs_whole_file: bool = False,
    for_any_code: bool = False,
    fails_when_run: bool = False,
    yields_to: tuple[str, ...] = (),
) -> Callable[[CheckFunction], Check]:
    """Makes a check of a function.

    needs_whole_file: it is left out when only a patch's hunks are known.
    for_any_code: it also runs on patches to torch itself, and not only on tests.
    fails_when_run: what it finds makes the test fail, so a run can confirm it.
    yields_to: it is silent about a test in which one of these checks has found the mistake.
    """
    return lambda look: Check(name, needs_whole_file, look, for_any_code, fails_when_run, yields_to)


def remarks_on_events(
    subject: Subject, messages: Mapping[EventKind, Message], *, with_device_tensors: bool = False
) -> Iterator[Remark]:
    """Yields a remark for each event of these kinds that the change brings about."""
    for event, machine, seen in subject.new_events:
        if event.kind in messages and not (with_device_tensors and not (seen and seen.uses_device)):
            words = event.words | {"machine": machine.description}
            remark = Remark(messages[event.kind], event.node, words=words)
            test = seen.case.key.dotted if seen else None
            yield replace(remark, machine=machine.device_type, test=test)


@dataclass(frozen=True)
class Flags:
    """An example that is reported: a diff of a test's body, or of whole definitions."""

    diff: str
    severity: Severity = Severity.HIGH
    fixed: str = ""  # the line that is suggested


@dataclass(frozen=True)
class Allows:
    """An example that no check reports."""

    diff: str
