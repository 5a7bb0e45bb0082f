"""Measures which parts of an API's code run, and makes mutants of it: versions with one mistake."""

import ast
import builtins
import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any

import torch

from .own_code import changed_code, code_at, own_functions, parts_of, replace_node, syntax_of

_MOST_MUTANTS = 60  # beside those of arguments
_DROPPED = (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Delete)
_ENDING = (ast.Return, ast.Raise, ast.Assert, ast.Break, ast.Continue)

# The sites that have run. A site is a statement, a branch, or an optional argument that was given.
reached: set[str] = set()


def _blank(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.zeros_like(value, requires_grad=value.requires_grad)
    if callable(value):
        return lambda *args, **kwargs: None
    return type(value)() if type(value) in (bool, int, float, str, list, tuple, dict) else None


_defaults: list[Any] = []
vars(builtins).update(_tg_reach=reached.add, _tg_blank=_blank, _tg_defaults=_defaults)


@dataclass(frozen=True, eq=False)
class Mutant:
    name: str  # its line, and the change
    site: str  # only a call that reaches this can notice it
    function: FunctionType
    change: Callable[[ast.FunctionDef], object]
    argument: str = ""  # the one that it ignores

    @cached_property
    def code(self) -> CodeType:
        return changed_code(self.function, self.change)


def site_of(node: Any) -> str:
    return f"{node.lineno}:{node.col_offset}"


def _shown(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0].rstrip(":")
    return text if len(text) < 70 else f"{text[:66]}..."


def conditions_of(node: ast.AST) -> list[ast.expr]:
    tests = [node.test] if isinstance(node, ast.If | ast.While | ast.IfExp) else []
    return [each for each in getattr(node, "ifs", tests) if not isinstance(each, ast.Constant)]


def _branches(tree: ast.FunctionDef) -> Iterator[tuple[str, str]]:
    """Yields the site and the name of each body that may or may not run."""
    for node in parts_of(tree):
        if isinstance(node, ast.FunctionDef | ast.For | ast.ExceptHandler):
            head = f"def {node.name}" if isinstance(node, ast.FunctionDef) else _shown(node)
            yield f"{site_of(node)} body", f"{node.lineno}: {head}"
        for test in conditions_of(node):
            yield f"{site_of(test)} true", f"{test.lineno}: if {_shown(test)}"
            opposite = ast.UnaryOp(ast.Not(), test)
            is_negated = isinstance(getattr(test, "op", None), ast.Not)
            opposite = test.operand if is_negated else opposite  # type: ignore[attr-defined]
            yield f"{site_of(test)} false", f"{test.lineno}: if {_shown(opposite)}"


def _at_start(source: str, node: Any) -> None:
    is_documented = isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None
    node.body.insert(is_documented, code_at(node, source))


def _note_sites(given: dict[str, str], tree: ast.FunctionDef) -> None:
    for node in list(parts_of(tree)):
        if isinstance(node, ast.stmt) and node is not tree:
            replace_node(tree, node, code_at(node, f"_tg_reach({site_of(node)!r})"), node)
        if isinstance(node, ast.FunctionDef | ast.For | ast.ExceptHandler):
            _at_start(f"_tg_reach('{site_of(node)} body')", node)
        for test in conditions_of(node):
            true, false = (f"_tg_reach('{site_of(test)} {each}')" for each in ("true", "false"))
            noting = code_at(test, f"not {true} if ... else {false}").value
            replace_node(tree, test, noting)
            noting.test = test
        # To get further into `a and b` is progress for the search, though it is no branch.
        for part in node.values[1:] if isinstance(node, ast.BoolOp) else ():
            noting = code_at(part, f"_tg_reach('{site_of(part)} part') or ...").value
            replace_node(node, part, noting)
            noting.values[1] = part
    for site, condition in given.items():
        _at_start(f"if {condition}: _tg_reach({site!r})", tree)


def _put(number: int, new: ast.AST, tree: ast.FunctionDef) -> None:
    replace_node(tree, list(parts_of(tree))[number], new)


def _mistakes(tree: ast.FunctionDef) -> Iterator[tuple[Any, Any, str]]:
    """Yields a node, what may stand in its place, and the site of its statement."""
    site, wording = "", set[ast.AST]()
    for node in parts_of(tree):
        site = site_of(node) if isinstance(node, ast.stmt) else site
        for test in conditions_of(node):
            yield test, ast.copy_location(ast.UnaryOp(ast.Not(), test), test), site
        if isinstance(node, _DROPPED + _ENDING):
            text = ast.unparse(node)
            if isinstance(node, ast.Raise) or "warn" in text.partition("(")[0]:
                wording.update(ast.walk(node))
            wording.update(ast.walk(getattr(node, "msg", None) or ast.Pass()))
            if "yield" not in text and not (node is tree.body[-1] and text == "return None"):
                yield node, code_at(node, "pass"), site
        value = node.value if isinstance(node, ast.Constant) and node not in wording else None
        if isinstance(value, str | int | float):
            other = f"{value}X" if isinstance(value, str) else value + 1
            yield node, code_at(node, repr(not value if type(value) is bool else other)).value, site


class OwnCode:
    """The branches and mutants of an API. One that is not written in Python has none."""

    def __init__(self, value: Any) -> None:
        self.trees = {each: tree for each in own_functions(value) if (tree := syntax_of(each))}
        self.branches = dict(pair for tree in self.trees.values() for pair in _branches(tree))
        self.mutants: list[Mutant] = []
        self._noting: dict[FunctionType, CodeType] = {}
        others = []
        for function, tree in self.trees.items():
            given = self._ignore_arguments(function, tree)
            self._noting[function] = changed_code(function, partial(_note_sites, given))
            numbers = {node: number for number, node in enumerate(parts_of(tree))}
            for old, new, site in _mistakes(tree):
                name = f"{site_of(old)}: {_shown(old)} -> {_shown(new)}"
                others.append(Mutant(name, site, function, partial(_put, numbers[old], new)))
        count = min(len(others), _MOST_MUTANTS)
        self.mutants += [others[n * len(others) // count] for n in range(count)]

    def _ignore_arguments(self, function: FunctionType, tree: ast.FunctionDef) -> dict[str, str]:
        """Adds mutants that take a default or a blank. Returns the condition for each new site."""
        given = {}
        is_main = function is next(iter(self.trees))
        for name, each in inspect.signature(function).parameters.items() if is_main else ():
            site, other = f"{name}=", f"_tg_blank({name})"
            if each.default is not each.empty:
                other = f"_tg_defaults[{len(_defaults)}]"
                _defaults.append(each.default)
            if name not in ("self", "cls"):
                is_starred = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
                is_given = "True" if each.default is each.empty else f"{name} is not {other}"
                given[site] = name if is_starred else is_given
                ignoring = partial(_at_start, f"{name} = {other}")
                self.mutants.append(Mutant(f"del {name}", site, function, ignoring, name))
        return given

    @contextlib.contextmanager
    def running(self, mutant: Mutant | None = None) -> Iterator[None]:
        """Puts a mutant in the API's place, or else code that notes what is `reached`."""
        codes = {mutant.function: mutant.code} if mutant else self._noting
        originals = {function: function.__code__ for function in codes}
        reached.clear()
        try:
            for function, code in codes.items():
                function.__code__ = code
            yield
        finally:
            for function, code in originals.items():
                function.__code__ = code
