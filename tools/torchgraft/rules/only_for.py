import ast
from collections.abc import Iterator

from torchgraft.adapt.sites.instantiation import listed_devices, missing_argument
from torchgraft.backends.torch_names import HOST_DEVICE_TYPES, LAZY_DEVICE_TYPES
from torchgraft.rules import (
    Edit,
    Finding,
    Harmless,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    Splice,
    arguments,
    keyword,
    remove_item,
    replace,
    rule,
)

# No accelerator is one of these, so `only_for` is the only way to ask for them.
_SPECIAL_DEVICES = {*HOST_DEVICE_TYPES, *LAZY_DEVICE_TYPES} - {"cpu"}


def _replaced(call: ast.Call, argument: ast.keyword, texts: list[str], site: Site) -> Splice:
    file = site.file
    if not texts:
        return remove_item(file, arguments(file, call), argument)
    indent = file.indent(argument.lineno)
    starts_its_line = argument.col_offset == len(indent)
    separator = f",{file.newline}{indent}" if starts_its_line else ", "
    return replace(file, argument, separator.join(texts))


@rule("only-for", ast.keyword, words="only_for|except_for")
def only_for(node: ast.keyword, site: Site) -> Iterator[Finding]:
    """`only_for=("cpu", "cuda")` makes no test for any other device.

    Naming the new device does not help: from the second class on, torch 2.8 then makes none.
    So the list goes. If the backend is XPU or MPS, the call gets that device's argument instead.
    """
    call = site.file.parents[node]
    if not isinstance(call, ast.Call) or node.arg not in ("only_for", "except_for"):
        return
    devices = listed_devices(call, "only_for", site.outline)
    if node.arg == "except_for":
        yield Harmless()
    elif not devices or "cuda" not in devices:
        return
    elif keyword(call, "except_for") or devices & _SPECIAL_DEVICES:
        yield Left("it picks its devices in a way that has no neutral spelling")
    else:
        keeps_cpu = "cpu" in devices or site.drop_gates
        texts = [] if keeps_cpu else [f"except_for=({site.quoted('cpu')},)"]
        texts += filter(None, [missing_argument(call, site)])
        yield Edit(_replaced(call, node, texts, site), Role.GATE)


_CLASS = "class TestA(TestCase):\n    def test_a(self, device): ...\n"
_CALL = f"{_CLASS}instantiate_device_type_tests(TestA, globals()"
EXAMPLES = [
    Rewrites(f'{_CALL}, only_for=("cpu", "cuda"))', f"{_CALL})"),
    Rewrites(
        f'{_CALL}, only_for="cuda", allow_xpu=True)',
        f'{_CALL}, except_for=("cpu",), allow_xpu=True)',
    ),
    Keeps(f'{_CALL}, only_for="cpu")'),
]
