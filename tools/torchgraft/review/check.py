"""What a check is, and what it may say."""

import ast
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice


@dataclass(frozen=True)
class Message:
    """Each text is a pair: English, then Chinese."""

    severity: str
    says: tuple[str, str]
    when: tuple[str, str]

    def at(
        self, node: ast.AST, *fix: Splice, safe: bool = False, old: bool = False, **words: object
    ) -> "Remark":
        """With `old`, the node is one of the file before the change."""
        return Remark(self, node, old, list(fix), safe, words)


@dataclass(frozen=True)
class Remark:
    message: Message
    node: ast.AST
    old: bool = False
    fix: list[Splice] = field(default_factory=list)
    safe: bool = False
    words: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    name: str
    needs_whole_file: bool
    look: Callable[[Subject], Iterable[Remark]]

    @property
    def explanation(self) -> str:
        return inspect.getdoc(self.look) or ""


def check(
    name: str, *, needs_whole_file: bool = False
) -> Callable[[Callable[[Subject], Iterable[Remark]]], Check]:
    return lambda look: Check(name, needs_whole_file, look)


@dataclass(frozen=True)
class Flags:
    """An example: a diff of a test's body, or of whole definitions."""

    diff: str
    severity: str = "high"
    fixed: str = ""  # the line that is suggested


@dataclass(frozen=True)
class Allows:
    diff: str
