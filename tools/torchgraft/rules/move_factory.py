import ast
from collections.abc import Iterator

from torchgraft.adapt.sites.spelling import is_method
from torchgraft.rules import (
    Edit,
    Finding,
    Function,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    append_argument,
    insert,
    keyword,
    last_name,
    rule,
)
from torchgraft.source.tensors import (
    follows_a_tensor,
    is_cpu_constructor,
    is_factory,
    is_in_module_constructor,
)

_STATE = ("Parameter", "Buffer", "register_buffer")


def _role(call: ast.Call, site: Site) -> Role:
    """Returns the edit's role. A module's parameters and buffers move with it, its plain tensors do not."""
    takers = (last_name(each) for each in site.file.ancestors(call) if isinstance(each, ast.Call))
    is_state = any(name in _STATE for name in takers)
    if is_state and is_in_module_constructor(call, site.outline, site.unit):
        return Role.OPTIONAL
    return Role.USE


def _sized_normal(call: ast.Call, site: Site) -> bool:
    is_normal = site.file.qualified(call.func) == "torch.normal"
    return is_normal and bool(len(call.args) > 2 or keyword(call, "size"))


def _may_be_copied(call: ast.Call, site: Site) -> bool:
    """Tells whether a copy on the device is as good as a tensor that is made there.

    A copy is no leaf, may have other strides, and is one more op in compiled code.
    """
    is_plain = all(each.arg in ("dtype", "size") for each in call.keywords)
    around = (each for each in site.file.ancestors(call) if isinstance(each, Function | ast.Lambda))
    inner = next(around, None)
    is_own = site.unit.is_test and inner is site.unit.node
    is_eager = is_own or is_in_module_constructor(call, site.outline, site.unit)
    return is_plain and is_eager and not last_name(call).startswith(("empty_", "as"))


@rule("move-factory", ast.Call, moves=True)
def move_factory(call: ast.Call, site: Site) -> Iterator[Finding]:
    """Tensors are made on the device, not moved to it, so that leaves stay leaves."""
    file = site.file
    if is_cpu_constructor(file, call.func):
        yield Edit(insert(file.end(call), site.move_call), _role(call, site))
        return
    takes_device = is_factory(file, call.func) or _sized_normal(call, site)
    if not takes_device or follows_a_tensor(keyword(call, "device")):
        return
    if keyword(call, "device") or keyword(call, None):
        yield Left("it chooses a tensor's device itself")
    elif keyword(call, "pin_memory") or keyword(call, "generator"):
        yield Left("one of its tensors is made in a way that needs the CPU")
    elif is_method(site.spelling) and _may_be_copied(call, site):
        yield Edit(insert(file.end(call), site.move_call), _role(call, site))
    else:
        yield Edit(append_argument(file, call, f"device={site.moved_device}"), _role(call, site))


EXAMPLES = [
    Rewrites(
        "x = torch.rand(3, requires_grad=True)",
        "x = torch.rand(3, requires_grad=True, device=device_type)",
    ),
    Rewrites("x = torch.LongTensor([1, 2])", "x = torch.LongTensor([1, 2]).to(device_type)"),
    Rewrites(
        "x = torch.ones(2)\ny = torch.eye(2, device=x.device)",
        "x = torch.ones(2, device=device_type)\ny = torch.eye(2, device=x.device)",
    ),
    Keeps('x = torch.ones(2)\ny = torch.ones(2, device="cpu")'),
]
