import ast
from collections.abc import Iterator

from torchgraft.rules import Edit, Finding, Keeps, Rewrites, Site, dotted, replace, rule
from torchgraft.source.tensors import is_required_device


def _is_a_device(node: ast.AST, site: Site) -> bool:
    parent = site.file.parents[node]
    if isinstance(parent, ast.Assign):
        return dotted(parent.targets[0]) == "device"
    if isinstance(parent, ast.Call) and site.file.qualified(parent.func) == "torch.device":
        return _is_a_device(parent, site)
    return isinstance(parent, ast.keyword) and parent.arg == "device"


@rule("move-cpu-device", ast.Constant, words="cpu", moves=True)
def move_cpu_device(node: ast.Constant, site: Site) -> Iterator[Finding]:
    """`make_tensor` must be given a device, so there `"cpu"` is no choice of the test's.

    In a test that you name, every `device="cpu"` gives way, and a run decides.
    """
    if node.value != "cpu":
        return
    is_required = is_required_device(site.file, site.file.parents[node])
    if is_required or (site.is_named and _is_a_device(node, site)):
        yield Edit(replace(site.file, node, site.moved_device))


EXAMPLES = [
    Rewrites(
        'x = torch.testing.make_tensor(2, dtype=torch.int8, device="cpu")',
        "x = torch.testing.make_tensor(2, dtype=torch.int8, device=device_type)",
    ),
    Keeps('x = torch.ones(2, device="cpu")'),
]
