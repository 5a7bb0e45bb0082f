import ast
import re
from collections.abc import Iterator
from itertools import product

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.rule import provided
from torchgraft.backends.dtypes import dtype_group, dtypes_meant
from torchgraft.rules import (
    Edit,
    Finding,
    Function,
    Keeps,
    Rewrites,
    Role,
    Site,
    last_name,
    replace,
    rule,
)

# The test has already been given its dtypes on one of the devices that the edit would serve.
_FOR_ANOTHER = re.compile(r"dtypesIf(XPU|HPU|PRIVATEUSE1)")


def _branches_on_cuda(function: Function, site: Site) -> bool:
    inside = (node for node in site.unit.nodes if getattr(node, "lineno", 0) > function.lineno)
    return any(site.conditions.device_check(node) is not None for node in inside)


def _listed(node: ast.AST) -> set[str]:
    """Returns the names of the dtypes in an expression. What cannot be read stands for itself."""
    if isinstance(node, ast.Starred | ast.IfExp):
        # Upstream's conditions add dtypes, so the last branch has the fewest.
        return _listed(node.value if isinstance(node, ast.Starred) else node.orelse)
    if isinstance(node, ast.Tuple | ast.List):
        return {name for each in node.elts for name in _listed(each)}
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _listed(node.left) | _listed(node.right)
    if isinstance(node, ast.Call) and last_name(node) == "product":
        return set(map(str, product(*map(_listed, node.args))))
    if isinstance(node, ast.Call) and (group := dtype_group(last_name(node))):
        return {*group, *_listed(ast.Tuple(node.args))}
    named = dtypes_meant(node.attr) if isinstance(node, ast.Attribute) else ()
    return set(named or [ast.unparse(node)])


@rule("cuda-dtypes", ast.Call, words="dtypesifcuda")
def cuda_dtypes(call: ast.Call, site: Site) -> Iterator[Finding]:
    """The dtypes that a test has on CUDA become those that it has on any accelerator.

    MPS keeps the CPU's dtypes. So does a test that treats CUDA apart in its body, as the
    further dtypes may be why, and one that would lose a dtype that other devices have now.
    """
    function = site.file.parents.get(call)
    if last_name(call) != cuda_names.CUDA_DTYPES_DECORATOR or not isinstance(function, Function):
        return
    names = [last_name(each) for each in function.decorator_list]
    if "dtypes" not in names or "onlyCPU" in names or any(map(_FOR_ANOTHER.fullmatch, names)):
        return
    usual = function.decorator_list[names.index("dtypes")]
    adds_only = _listed(ast.Tuple(getattr(usual, "args", []))) <= _listed(ast.Tuple(call.args))
    if site.needs_device or (adds_only and not _branches_on_cuda(function, site)):
        yield Edit(replace(site.file, call.func, provided("dtypesIfAccelerator")), Role.GATE)


_TEST = "@dtypes(torch.float)\n@{}(torch.float, torch.half)\ndef test_a(device, dtype):\n    {}"
EXAMPLES = [
    Rewrites(_TEST.format("dtypesIfCUDA", "..."), _TEST.format("dtypesIfAccelerator", "...")),
    Keeps(_TEST.format("dtypesIfCUDA", 'tolerance = 0.1 if device == "cuda" else 0')),
    Keeps("@dtypes(torch.float)\n@dtypesIfCUDA(torch.half)\ndef test_a(device, dtype): ..."),
]
