import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.rules import (
    DEVICE_MODULE,
    TORCH,
    Edit,
    Finding,
    Function,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    replace,
    rule,
)

_FUNCTION = re.compile(r"torch\.cuda\.(?:(?:memory|random|streams)\.)?(\w+)")


def _runs_on_import(node: ast.AST, site: Site) -> bool:
    function = site.unit.node
    return not isinstance(function, Function) or site.file.start(node) < site.file.start(function)


def neutral_function(name: str, node: ast.AST, site: Site) -> str | None:
    """Returns the spelling of `torch.cuda.NAME` that is right at this place."""
    guarded = site.on_accelerator(node)
    if name in ("device_count", "is_available"):
        return f"{TORCH}.accelerator.{name}"
    # The accelerator's functions take their device by position only.
    has_keywords = getattr(site.file.call_of(node), "keywords", None)
    if name in cuda_names.IN_ACCELERATOR and guarded and not has_keywords:
        return f"{TORCH}.accelerator.{cuda_names.IN_ACCELERATOR[name]}"
    is_ungated = not guarded and (_runs_on_import(node, site) or not site.needs_device)
    reached_on_cpu = is_ungated or site.drop_gates
    has_twin = name in cuda_names.IN_ACCELERATOR_MODULES and not reached_on_cpu
    if has_twin or name in cuda_names.IN_EVERY_MODULE:
        return f"{DEVICE_MODULE}.{name}"
    return None


def _role(name: str) -> Role:
    if name == "device_count":
        return Role.GATE
    return Role.MENTION if name in cuda_names.SILENT_WITHOUT_CUDA else Role.USE


@rule("device-module", ast.Attribute, ast.Name, words="cuda")
def device_module(node: ast.Attribute | ast.Name, site: Site) -> Iterator[Finding]:
    """`torch.cuda` becomes `torch.accelerator`, or the device's own module where that lacks it."""
    match = _FUNCTION.fullmatch(site.file.qualified(node))
    if not match or not isinstance(node.ctx, ast.Load):
        return
    name = match[1]
    if spelling := neutral_function(name, node, site):
        yield Edit(replace(site.file, node, spelling), _role(name))
    elif name in cuda_names.IN_ACCELERATOR_MODULES:
        yield Left(f"torch.cuda.{name} is also reached on the CPU, whose module lacks it")


EXAMPLES = [
    Rewrites(
        "if TEST_CUDA:\n    torch.cuda.synchronize(device=0)",
        "if torch.accelerator.is_available():\n    device_module.synchronize(device=0)",
    ),
    Rewrites(
        "if TEST_CUDA:\n    torch.cuda.synchronize()",
        "if torch.accelerator.is_available():\n    torch.accelerator.synchronize()",
    ),
    Rewrites("count = torch.cuda.device_count()", "count = torch.accelerator.device_count()"),
    Rewrites(
        "with torch.cuda.stream(torch.cuda.Stream()):\n    run()",
        "with device_module.stream(device_module.Stream()):\n    run()",
    ),
    Rewrites(
        "@requires_cuda\ndef test_a():\n    torch.cuda.set_device(rank)\n    torch.cuda.empty_cache()",
        "@requires_accelerator\ndef test_a():\n    torch.accelerator.set_device_index(rank)\n"
        "    device_module.empty_cache()",
    ),
    Keeps("torch.cuda.manual_seed(0)"),
    Keeps("x = x.cuda()\ntorch.cuda.get_device_capability()"),
]
