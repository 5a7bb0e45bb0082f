"""Makes generated tests read well: short names, a shared `setUp`, and no unused variables.

`layout.py` calls these steps on the tests of a suite of behaviour, before it writes the file.
"""

import ast
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

from torchgraft.source.syntax import dotted

Body = list[ast.stmt]
_LOADED_WITH_TORCH = {
    *("torch", "torch._C", "torch.nn", "torch.nn.functional", "torch.autograd", "torch.jit"),
    *("torch.optim", "torch.futures", "torch.ops", "torch.distributions", "torch._utils"),
}
_LONGEST_INLINED = 60  # characters of `result = ...`
_FEWEST_SAVED_STATEMENTS = 5  # a `setUp` that saves fewer makes the tests no easier to read


def _count_names(body: Sequence[ast.AST], context: type[ast.expr_context]) -> Counter[str]:
    nodes = (node for statement in body for node in ast.walk(statement))
    return Counter(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, context))


class NameShortener(ast.NodeTransformer):
    """Turns `torch.a.b.Name` into `Name`, and collects the `imports` that the tests need.

    `modules` maps each dotted name to the module that holds it.
    """

    def __init__(self, modules: Mapping[str, str], bodies: Sequence[Body]) -> None:
        self._modules, self.imports = modules, set[str]()
        variables = _count_names([each for body in bodies for each in body], ast.Store)
        # The names of the file itself count as taken, so that no import hides one.
        self._module_of_name = dict.fromkeys([*variables, "TestCase", "run_tests"], "")
        self._called: set[ast.AST] = set()

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self._called.add(node.func)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not (module := self._modules.get(name := dotted(node))):
            return self.generic_visit(node)
        if module.partition(".")[0] == "os" or module in _LOADED_WITH_TORCH:
            self.imports.add(f"import {module.partition('.')[0]}")
            return node
        own, _, rest = name.removeprefix(f"{module}.").partition(".")
        is_class = own.lstrip("_")[:1].isupper() and not own.isupper()
        # A variable of a module may be bound anew, which an imported name would miss.
        is_constant = name != module and (is_class or (node in self._called and not rest))
        if (
            module.count(".") < 2
            or not is_constant
            or self._module_of_name.setdefault(own, module) != module
        ):
            self.imports.add(f"import {module}")
            return node
        self.imports.add(f"from {module} import {own}")
        return ast.parse(name.removeprefix(f"{module}."), mode="eval").body


class _NameReplacer(ast.NodeTransformer):
    def __init__(self, replacements: Mapping[str, ast.expr]) -> None:
        self._replacements = replacements

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._replacements.get(node.id, node)


class _UnusedVariableRemover(ast.NodeTransformer):
    def __init__(self, read: Collection[str]) -> None:
        self._read = read

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        if not isinstance(target, ast.Name) or target.id in self._read:
            return node
        if isinstance(node.value, ast.Call):
            return ast.Expr(node.value)
        target.id = "_"
        return node


def without_unused_variables(body: Body) -> Body:
    """Drops the variables that nothing reads, and inlines a short `result` that is read once."""
    read = _count_names(body, ast.Load)
    *earlier, last = body
    if (
        read["result"] == 1
        and earlier
        and _count_names([last], ast.Load)["result"]
        and isinstance(last, ast.Expr)
    ):
        binding = earlier[-1]
        is_result = isinstance(binding, ast.Assign) and dotted(binding.targets[0]) == "result"
        if (
            is_result
            and isinstance(binding, ast.Assign)
            and len(ast.unparse(binding)) < _LONGEST_INLINED
        ):
            body = [*earlier[:-1], _NameReplacer({"result": binding.value}).visit(last)]
    return [_UnusedVariableRemover(read).visit(each) for each in body]


def extract_functions(bodies: Sequence[Body]) -> list[str]:
    """Removes the inner functions that use no variable of their test, and returns their source."""
    found: dict[str, str] = {}
    for body in bodies:
        variables = {"self", *_count_names(body, ast.Store)}
        for each in [each for each in body if isinstance(each, ast.FunctionDef)]:
            outer = set(_count_names([each], ast.Load)) - {a.arg for a in each.args.args}
            text = ast.unparse(each)
            if variables.isdisjoint(outer) and found.setdefault(each.name, text) == text:
                body.remove(each)
    return list(found.values())


def extract_set_up(bodies: Sequence[Body], set_up_lengths: Sequence[int]) -> Body:
    """Removes the statements that all tests start with, and returns them as the body of `setUp`.

    `set_up_lengths` says how many statements of each test only prepare it. No later one is moved.
    """
    rows = zip(
        *(body[:length] for body, length in zip(bodies, set_up_lengths, strict=True)), strict=False
    )
    alike = takewhile(lambda row: len({ast.dump(each) for each in row}) == 1, rows)
    shared = list(
        takewhile(lambda s: isinstance(s, ast.Assign | ast.Expr), (row[0] for row in alike))
    )
    if len(bodies) < 2 or len(shared) * (len(bodies) - 1) < _FEWEST_SAVED_STATEMENTS:
        return []
    for body in bodies:
        del body[: len(shared)]
    later = _count_names([each for body in bodies for each in body], ast.Load)
    kept = [name for name in _count_names(shared, ast.Store) if name in later]
    owned = _NameReplacer({name: ast.parse(f"self.{name}", mode="eval").body for name in kept})
    for body in (shared, *bodies):
        body[:] = map(owned.visit, body)
    return without_unused_variables(shared)
