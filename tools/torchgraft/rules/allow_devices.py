import ast
from collections.abc import Iterator

from torchgraft.adapt.sites.instantiation import INSTANTIATE, listed_devices, missing_argument
from torchgraft.rules import (
    Edit,
    Finding,
    Keeps,
    Rewrites,
    Site,
    append_argument,
    keyword,
    last_name,
    rule,
)


def _is_let_through(device_type: str, call: ast.Call, site: Site) -> bool:
    if keyword(call, "only_for"):
        chosen = listed_devices(call, "only_for", site.outline) or set()
        # A list with CUDA is a gate, which the rule only-for opens or leaves.
        return device_type in chosen and "cuda" not in chosen
    return device_type not in (listed_devices(call, "except_for", site.outline) or ())


@rule("allow-devices", ast.Call, words=INSTANTIATE, standalone=True)
def allow_devices(call: ast.Call, site: Site) -> Iterator[Finding]:
    """torch makes no XPU or MPS copy of a test class, unless the call allows that device.

    Only the backend that you ask for is allowed: the workspace's, or that of `--backend`. One that
    needs no argument gets no patch from this rule. The rule frees no test.
    """
    argument = missing_argument(call, site) if last_name(call) == INSTANTIATE else None
    if argument and _is_let_through(site.backend or "", call, site):
        yield Edit(append_argument(site.file, call, argument))


_CLASS = "class TestA(TestCase):\n    def test_a(self, device): ...\n"
_CALL = f"{_CLASS}instantiate_device_type_tests(TestA, globals()"
EXAMPLES = [
    Rewrites(f"{_CALL})", f"{_CALL}, allow_xpu=True)", backend="xpu"),
    Rewrites(
        f'{_CALL}, except_for="xpu")', f'{_CALL}, except_for="xpu", allow_mps=True)', backend="mps"
    ),
    Keeps(f"{_CALL})"),
]
