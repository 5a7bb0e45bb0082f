import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.rules import (
    Finding,
    Guard,
    Harmless,
    Keeps,
    Rewrites,
    Site,
    last_name,
    negated,
    rule,
    skip_condition,
)

_FLAG = re.compile(r"[A-Z][A-Za-z0-9_]*")


def _only_skips_cuda(node: ast.AST, site: Site) -> bool:
    """Tells whether the node is a flag that is false without CUDA, and skips a test where true."""
    if not _FLAG.fullmatch(last_name(node)) or not cuda_names.IN_A_NAME.search(last_name(node)):
        return False
    parent = site.file.parents.get(node)
    if parent and negated(parent) and Guard.ON_CUDA in site.conditions.guard(parent):
        node, parent = parent, site.file.parents.get(parent)
    while isinstance(parent, ast.BoolOp):
        node, parent = parent, site.file.parents.get(parent)
    return parent is not None and skip_condition(parent) == (node, False)


def _is_saved_or_set(node: ast.AST, site: Site) -> bool:
    parent = site.file.parents.get(node)
    if call := site.file.call_of(node):
        # With `enabled` true or variable, the test is about that library.
        values = [*call.args, *(each.value for each in call.keywords if each.arg == "enabled")]
        return all(getattr(value, "value", True) is False for value in values)
    # That a switch is off holds on every device.
    is_off = (
        parent is not None
        and negated(parent)
        and isinstance(site.file.parents.get(parent), ast.Assert)
    )
    return bool(is_off) or isinstance(parent, ast.Assign)


@rule("cuda-settings", ast.Name, ast.Attribute, words=cuda_names.IN_A_NAME.pattern)
def cuda_settings(node: ast.Name | ast.Attribute, site: Site) -> Iterator[Finding]:
    """A test may tune CUDA's libraries, or be skipped on some kinds of GPU. Elsewhere that does
    nothing, so it holds no test back."""
    if cuda_names.SETTINGS.fullmatch(site.file.qualified(node)) and _is_saved_or_set(node, site):
        yield Harmless("this setting acts on CUDA only")
    elif site.file.qualified(node).endswith("HardwareClassification.CUDA"):
        yield Harmless()  # it follows the tests of its class
    elif not site.conditions.devices_asked(node) and _only_skips_cuda(node, site):
        yield Harmless("this skips on CUDA only")


EXAMPLES = [
    Rewrites(
        "torch.backends.cuda.matmul.allow_tf32 = False\nx.cuda()",
        "torch.backends.cuda.matmul.allow_tf32 = False\nx.to(device_type)",
    ),
    Rewrites(
        '@unittest.skipIf(SM80OrLater, "too new")\ndef test_a():\n    x.cuda()',
        '@unittest.skipIf(SM80OrLater, "too new")\ndef test_a():\n    x.to(device_type)',
    ),
    Rewrites(
        "assert not torch.backends.cuda.matmul.allow_tf32\nx.cuda()",
        "assert not torch.backends.cuda.matmul.allow_tf32\nx.to(device_type)",
    ),
    Keeps("x = x.cuda()\nself.assertTrue(torch.backends.cuda.matmul.allow_tf32)"),
]
