import ast
from collections.abc import Iterator

from torchgraft.rules import (
    TORCH,
    Edit,
    Finding,
    Rewrites,
    Role,
    Site,
    replace,
    rule,
)
from torchgraft.source.syntax import is_assigned_to

_HELPERS = "torch.testing._internal."


@rule(
    "device-count", ast.Call, ast.Name, ast.Attribute, words="at_least_x_gpu|get_all_device_types"
)
def device_count(node: ast.expr, site: Site) -> Iterator[Finding]:
    """Upstream's helpers count and list only the devices of the vendors that they know."""
    file = site.file
    if site.conditions.gate_at(node) and site.conditions.is_count(node):
        if not is_assigned_to(node):
            yield Edit(replace(file, node, f"{TORCH}.accelerator.device_count()"), Role.GATE)
        return
    if not isinstance(node, ast.Call):
        return
    full = file.qualified(node.func)
    name = full.rpartition(".")[2] if full.startswith(_HELPERS) else ""
    if name == "at_least_x_gpu" and len(node.args) == 1:
        text = f"{TORCH}.accelerator.device_count() >= {file.text(node.args[0])}"
        is_tight = file.is_operand(node) or isinstance(file.parents.get(node), ast.UnaryOp)
        yield Edit(replace(file, node, f"({text})" if is_tight else text), Role.GATE)
    elif name == "get_all_device_types":
        yield Edit(replace(file, node, site.cpu_and_device), Role.GATE)


EXAMPLES = [
    Rewrites(
        "if at_least_x_gpu(2):\n    x.cuda()",
        "if torch.accelerator.device_count() >= 2:\n    x.to(device_type)",
    ),
    Rewrites(
        "for device in get_all_device_types():\n    x.to(device)",
        'for device in sorted({"cpu", device_type}):\n    x.to(device)',
    ),
]
