import ast
from collections.abc import Iterator

from torchgraft.adapt.sites.instantiation import INSTANTIATE, listed_devices, unallowed_devices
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

    With no workspace, both devices are allowed. In a workspace, only its backend is allowed, so a
    backend that needs no argument gets no patch from this rule. The rule frees no test.
    """
    if last_name(call) != INSTANTIATE:
        return
    splices = []
    for device in unallowed_devices(call, site):
        is_wanted = site.backend in (None, device.device_type)
        if is_wanted and _is_let_through(device.device_type, call, site):
            splices += append_argument(site.file, call, f"{device.allow_argument}=True")
    if splices:
        yield Edit(splices)


_CLASS = "class TestA(TestCase):\n    def test_a(self, device): ...\n"
_CALL = f"{_CLASS}instantiate_device_type_tests(TestA, globals()"
EXAMPLES = [
    Rewrites(f"{_CALL})", f"{_CALL}, allow_mps=True, allow_xpu=True)"),
    Rewrites(f'{_CALL}, except_for="mps")', f'{_CALL}, except_for="mps", allow_xpu=True)'),
    Keeps(f"{_CALL}, allow_mps=False, allow_xpu=True)"),
    Keeps(f'{_CALL}, only_for="cpu")'),
]
