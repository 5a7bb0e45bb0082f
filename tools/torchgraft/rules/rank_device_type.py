import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites.instantiation import listed_devices
from torchgraft.rules import (
    DEVICE_TYPE,
    Edit,
    Finding,
    Keeps,
    Rewrites,
    Role,
    Site,
    dotted,
    last_name,
    replace,
    rule,
)

_STARTS_RANKS = re.compile(r"FSDPTest|DTensorTestBase|DistributedTestBase|MultiProcessTestCase")


def _is_made_for_accelerators_only(class_name: str, site: Site) -> bool:
    calls = (each.value for each in site.file.tree.body if isinstance(each, ast.Expr))
    for call in calls:
        if isinstance(call, ast.Call) and call.args and dotted(call.args[0]) == class_name:
            only = listed_devices(call, "only_for", site.outline) or {"cpu"}
            if "cpu" not in only - (listed_devices(call, "except_for", site.outline) or set()):
                return True
    return False


@rule("rank-device-type", ast.Attribute, words=r"self\.device_type")
def rank_device_type(node: ast.Attribute, site: Site) -> Iterator[Finding]:
    """A plug-in's class learns the name of its device in `setUpClass`, which a rank never calls.

    So in a rank, `self.device_type` is `"privateuse1"`, and torch takes that for no device.
    """
    owner = site.unit.owner
    if not (owner and dotted(node) == "self.device_type" and isinstance(node.ctx, ast.Load)):
        return
    bases = (last_name(base) for each in owner.lineage for base in each.node.bases)
    starts_ranks = any(map(_STARTS_RANKS.fullmatch, bases))
    if starts_ranks and _is_made_for_accelerators_only(owner.node.name, site):
        yield Edit(replace(site.file, node, DEVICE_TYPE), Role.MENTION)


_CLASS = "class TestA(MultiProcessTestCase):\n    def test_a(self):\n        x.to({})\n"
_CALL = "instantiate_device_type_tests(TestA, globals()"
EXAMPLES = [
    Rewrites(
        f'{_CLASS.format("self.device_type")}{_CALL}, only_for="cuda")',
        f'{_CLASS.format("device_type")}{_CALL}, except_for=("cpu",))',
    ),
    Keeps(f"{_CLASS.format('self.device_type')}{_CALL})"),
]
