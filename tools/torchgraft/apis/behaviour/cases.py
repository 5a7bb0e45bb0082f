"""Reads the `[[values.cases]]` of a spec: set-up, a call, and what is expected of it."""

import ast
import re
import unicodedata
from dataclasses import dataclass, field, replace
from textwrap import dedent
from typing import Annotated, Any

from torchgraft.apis.render import literal
from torchgraft.apis.specs import Spec
from torchgraft.apis.values import expression, place_of_values
from torchgraft.target.torchgraft_target.questions import Case
from torchgraft.workspace.records import Parsed, Text, convert
from torchgraft.workspace.where import Where


def _python(value: object) -> str:
    """Writes the value anew from its syntax tree, so that it cannot be more than one expression."""
    return ast.unparse(expression(value if isinstance(value, str) else literal(value)))


def _statements(lines: tuple[str, ...]) -> list[str]:
    try:
        return [ast.unparse(each) for each in ast.parse(dedent("\n".join(lines))).body]
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ValueError(f"is no Python: {getattr(error, 'msg', error)}") from error


_Python = Annotated[str, Parsed(Any, _python)]


@dataclass(frozen=True, kw_only=True)
class _Case:
    where: Where
    name: str = ""
    setup: Annotated[list[str], Parsed(tuple[str, ...], _statements)] = field(default_factory=list)
    call: Annotated[str, Parsed(Text, _python)]
    expect: dict[_Python, _Python] = field(default_factory=dict)
    message: str | None = None
    only_on_device: bool = False
    returns: _Python = ""
    raises: _Python = ""


@dataclass(frozen=True)
class _Cases:
    cases: tuple[_Case, ...] = ()


def _for_target(case: _Case, number: int) -> Case:
    if case.raises and case.returns:
        raise case.where.error(
            "a call that raises returns nothing. Keep one of the two.", "returns"
        )
    if case.message is not None and not case.raises:
        raise case.where.error('message needs raises, as in raises = "ValueError".', "message")
    title = unicodedata.normalize("NFKC", case.name)  # as Python reads a name
    name = re.sub(r"\W+", "_", title.lower()).strip("_").removeprefix("test_")
    name = name if f"test_{name}".isidentifier() and name else f"case_{number}"
    given = {key: value for key, value in vars(case).items() if key != "where"}
    return replace(Case(**given), name=name, message=case.message or "")


def read_cases(spec: Spec) -> list[Case]:
    cases = convert(spec.values, _Cases, place_of_values(spec), also=spec.values).cases
    return [_for_target(case, number) for number, case in enumerate(cases, 1)]
