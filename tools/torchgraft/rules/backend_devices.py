import ast
from collections.abc import Iterator

from torchgraft.rules import (
    DEVICE_TYPE,
    Edit,
    Finding,
    Harmless,
    Rewrites,
    Role,
    Site,
    insert,
    last_name,
    rule,
    string,
)


@rule("backend-devices", ast.Constant, words="cuda")
def backend_devices(node: ast.Constant, site: Site) -> Iterator[Finding]:
    """Upstream's fake and threaded process groups serve only the devices that they list.

    CUDA stays in the list, because fake tensors may be on it on any machine.
    """
    file = site.file
    listed = file.parents.get(node)
    if string(node) != "cuda" or not isinstance(listed, ast.List):
        return
    argument = file.parents[listed]
    is_devices = isinstance(argument, ast.keyword) and argument.arg == "devices"
    if not (is_devices and last_name(file.parents[argument]) == "register_backend"):
        return
    if all(map(string, listed.elts)):
        yield Edit(insert(file.end(listed.elts[-1]), f", {DEVICE_TYPE}"), Role.MENTION)
    else:
        yield Harmless()


EXAMPLES = [
    Rewrites(
        'dist.Backend.register_backend("mine", make, devices=["cpu", "cuda"])\nx.cuda()',
        'dist.Backend.register_backend("mine", make, devices=["cpu", "cuda", device_type])\n'
        "x.to(device_type)",
    )
]
