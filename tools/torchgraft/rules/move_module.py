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
    dotted,
    insert,
    keyword,
    last_name,
    rule,
)
from torchgraft.source.tensors import (
    class_of,
    is_in_module_constructor,
    is_module_class,
    is_stateless,
)

_GROUPS = (ast.List, ast.Tuple, ast.Dict, ast.Starred, ast.keyword, ast.ListComp, ast.DictComp)


def _is_part_of_another(call: ast.Call, site: Site) -> bool:
    for parent in site.file.ancestors(call):
        if isinstance(parent, ast.Call) and last_name(parent) != "OrderedDict":
            return is_module_class(parent.func, site.outline, site.unit)
        if not isinstance(parent, (*_GROUPS, ast.Call)):
            break
    return False


def _is_submodule(call: ast.Call, site: Site) -> bool:
    """Tells whether the new module moves with the one that holds it, and is not used before that."""
    file = site.file
    if not is_in_module_constructor(call, site.outline, site.unit):
        return False
    parent = file.parents[call]
    if last_name(parent) in ("add_module", "register_module", "setattr"):
        return True
    target = dotted(parent.targets[0]) if isinstance(parent, ast.Assign) else ""
    uses = (node for node in ast.walk(file.function_of(call) or call) if dotted(node) == target)
    return target.startswith("self.") and sum(1 for _ in uses) == 1


@rule("move-module", ast.Call, moves=True)
def move_module(call: ast.Call, site: Site) -> Iterator[Finding]:
    """A module moves once, where it is made, and takes its submodules with it."""
    if not is_module_class(call.func, site.outline, site.unit):
        return
    own = class_of(call.func, site.outline, site.unit)
    members = site.file.definitions.of(own).members if own else []
    methods = {member.node.name: member.node for member in members}
    constructor = methods.get("__init__")
    if keyword(call, "device"):
        yield Left("it chooses a module's device itself")
    elif methods.keys() & {"to", "_apply", "__getattr__", "__getattribute__", "children"}:
        yield Left("one of its modules changes how modules move")
    elif constructor and "__init__" not in site.file.scopes.names_in(constructor).attributes:
        yield Left("one of its modules is never initialised, so it cannot move")
    elif not (
        isinstance(site.file.parents[call], ast.Expr)
        or is_stateless(call.func, site.outline, site.unit)
        or _is_part_of_another(call, site)
        or _is_submodule(call, site)
    ):
        # It may have no tensor at all, so this alone does not make a test worth moving.
        role = Role.MENTION if last_name(call).endswith(("Module", "List", "Dict")) else Role.USE
        yield Edit(insert(site.file.end(call), site.move_call), role)


_MODEL = (
    "class Model(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    "        self.layer = nn.Linear(2, 2)\n        self.scale = torch.ones(2{})\n"
)
EXAMPLES = [
    Rewrites(
        "model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())",
        "model = nn.Sequential(nn.Linear(2, 2), nn.ReLU()).to(device_type)",
    ),
    Rewrites(
        _MODEL.format("") + "def test_a():\n    model = Model()",
        _MODEL.format(", device=device_type")
        + "def test_a():\n    model = Model().to(device_type)",
    ),
    Keeps('model = nn.Linear(2, 2, device="meta")'),
]
