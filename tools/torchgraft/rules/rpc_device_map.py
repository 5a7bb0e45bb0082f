import ast
from collections.abc import Iterator

from torchgraft.rules import (
    DEVICE_TYPE,
    Edit,
    Finding,
    Keeps,
    Left,
    Role,
    Site,
    insert,
    last_name,
    rule,
)


@rule("rpc-device-map", ast.Expr, words="set_device_map")
def rpc_device_map(node: ast.Expr, site: Site) -> Iterator[Finding]:
    """torch's RPC can map CUDA's devices only.

    A shared base class sets the map for all of its tests, though few send a tensor that way. There
    the map is left out on other devices. A test that sets one itself stays.
    """
    file, parent = site.file, site.file.parents.get(node)
    if last_name(node.value) != "set_device_map":
        return
    if not site.in_helper:
        yield Left("RPC maps CUDA's devices only")
    elif not (isinstance(parent, ast.If) and site.conditions.device_check(parent.test)):
        indent, start = file.indent(node.lineno), file.line_start(node.lineno)
        header = f"{indent}if {DEVICE_TYPE} == {site.quoted('cuda')}:{file.newline}"
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        shifts = [insert(file.line_start(line), "    ") for line in lines]
        yield Edit([insert(start, header), *shifts], Role.MENTION)


EXAMPLES = [Keeps('x.cuda()\noptions.set_device_map("worker1", {0: 1})')]
