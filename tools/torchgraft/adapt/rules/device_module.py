import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.rule import (
    DEVICE_MODULE,
    TORCH,
    Edit,
    Finding,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    rule,
)
from torchgraft.source.edits import replace
from torchgraft.source.file import Function

_FUNCTION = re.compile(r"torch\.cuda\.(?:(?:memory|random|streams)\.)?(\w+)")
_ACCELERATOR = {
    "synchronize": "synchronize",
    "current_device": "current_device_index",
    "set_device": "set_device_index",
}
# What the CPU's module has too, so that it is safe wherever it runs.
_EVERYWHERE = {*_ACCELERATOR, "Stream", "Event", "stream", "current_stream", "StreamContext"}
# Without CUDA these do nothing, so CPU tests call them freely.
_SILENT = {"manual_seed", "manual_seed_all", "seed", "seed_all", "empty_cache", "is_initialized"}
_ON_ACCELERATORS = _SILENT | set(
    """default_stream set_stream device device_of init initial_seed get_rng_state set_rng_state
    get_rng_state_all set_rng_state_all memory_allocated max_memory_allocated memory_reserved
    max_memory_reserved reset_peak_memory_stats reset_max_memory_allocated mem_get_info
    reset_accumulated_memory_stats is_bf16_supported can_device_access_peer""".split()  # noqa: SIM905
)


def _runs_on_import(node: ast.AST, site: Site) -> bool:
    function = site.unit.node
    return not isinstance(function, Function) or site.file.start(node) < site.file.start(function)


def neutral_function(name: str, node: ast.AST, site: Site) -> str | None:
    """The spelling of `torch.cuda.NAME` that is right at this place."""
    guarded = site.on_accelerator(node)
    if name in ("device_count", "is_available"):
        return f"{TORCH}.accelerator.{name}"
    # The accelerator's functions take their device by position only.
    if name in _ACCELERATOR and guarded and not getattr(site.file.call_of(node), "keywords", None):
        return f"{TORCH}.accelerator.{_ACCELERATOR[name]}"
    reached_on_cpu = not guarded and (_runs_on_import(node, site) or not site.needs_device)
    if name in _EVERYWHERE or (
        name in _ON_ACCELERATORS and not (reached_on_cpu or site.drop_gates)
    ):
        return f"{DEVICE_MODULE}.{name}"
    return None


@rule("device-module", ast.Attribute, ast.Name, words="cuda")
def device_module(node: ast.Attribute | ast.Name, site: Site) -> Iterator[Finding]:
    """`torch.cuda` becomes `torch.accelerator`, or the device's own module where that lacks it."""
    match = _FUNCTION.fullmatch(site.file.qualified(node))
    if not match or not isinstance(node.ctx, ast.Load):
        return
    name = match[1]
    if spelling := neutral_function(name, node, site):
        role = (
            Role.GATE if name == "device_count" else Role.MENTION if name in _SILENT else Role.USE
        )
        yield Edit(replace(site.file, node, spelling), role)
    elif name in _ON_ACCELERATORS:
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
