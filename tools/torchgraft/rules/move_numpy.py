import ast
from collections.abc import Iterator

from torchgraft.rules import (
    Edit,
    Finding,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    last_name,
    receiver,
    replace_attribute,
    rule,
)

_CONVERTING = ("numpy.", "scipy.", "pytest.approx")


def _operands(node: ast.AST) -> list[ast.AST]:
    """Returns what an operator, an index or a store into one brings together."""
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
        return [target.value, node.value]
    return [node.value, node.slice] if isinstance(node, ast.Subscript) else []


def _has_arrays(site: Site) -> bool:
    unit, imports = site.unit, site.file.imports.items()
    from_numpy = (name for name, full in imports if full.startswith("numpy"))
    return "numpy" in unit.attributes or not unit.names.isdisjoint(from_numpy)


def _converts(call: ast.Call, site: Site) -> bool:
    """Tells whether the call is a function of NumPy's kind, or a method of what one returns."""
    while isinstance(inner := receiver(call), ast.Call):
        call = inner
    return site.file.qualified(call.func).startswith(_CONVERTING)


def _gives_numpy_a_tensor(node: ast.AST, site: Site) -> bool:
    """Tells whether NumPy may get a tensor: as an argument, beside an array, or in `pytest.approx`."""
    operands = _operands(node)
    if isinstance(node, ast.Call) and _converts(node, site):
        given: list[ast.AST] = [*node.args, *node.keywords]
    elif "approx" in map(last_name, operands) or (
        operands and _has_arrays(site) and any(map(site.tensors.is_array, operands))
    ):
        given = operands
    else:
        return False
    return any(map(site.tensors.may_be_tensor, given))


@rule(
    "move-numpy",
    *(ast.Call, ast.Attribute, ast.BinOp, ast.Compare, ast.Subscript, ast.Assign),
    words="numpy|scipy|approx",
    moves=True,
)
def move_numpy(node: ast.AST, site: Site) -> Iterator[Finding]:
    """NumPy reads CPU memory only, so a tensor comes back before it is converted.

    The array is then a copy. A test that may rely on the two sharing their memory stays.
    """
    if not isinstance(node, ast.Attribute):
        if _gives_numpy_a_tensor(node, site):
            yield Left("it may hand a tensor to NumPy as it is")
    elif node.attr == "numpy" and site.file.qualified(node.value) == "torch.Tensor":
        yield Left("it may hand a tensor to NumPy as it is")
    elif node.attr == "numpy" and not site.file.is_imported(node):
        yield Edit(replace_attribute(site.file, node, "cpu().numpy"), Role.MENTION)


EXAMPLES = [
    Rewrites(
        "x = torch.ones(2)\nexpected = np.sum(x.numpy())",
        "x = torch.ones(2, device=device_type)\nexpected = np.sum(x.cpu().numpy())",
    ),
    Keeps("x = torch.ones(2)\nexpected = np.sum(x)"),
    Keeps("x = torch.ones(2) + np.ones(2)"),
    Keeps("x = torch.ones(2)\na = x.numpy()\na[0] = 5\nself.assertEqual(x[0], 5)"),
    Keeps("a = np.ones(2)\nx = torch.from_numpy(a)\nx.add_(1)\nself.assertEqual(a[0], 2)"),
]
