import ast
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.asked_capability import asked_capability, decorator_capability
from torchgraft.adapt.sites.gate_text import devices_needed, gate_for, is_mark
from torchgraft.rules import (
    ONLY_ACCELERATOR,
    REQUIRES_ACCELERATOR,
    Edit,
    Finding,
    Harmless,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    delete_lines,
    last_name,
    replace,
    required_condition,
    rule,
    skip_condition,
)
from torchgraft.source.syntax import callee_of, decorators_of, is_assigned_to


def _asks_for_more(node: ast.expr, site: Site) -> str | None:
    """Returns the number of devices in a `skipIf` that asks for them and a capability, and no more."""
    if not ((condition := required_condition(node)) and asked_capability(condition, site)):
        return None
    is_flag = last_name(condition) in cuda_names.CAPABILITY_FLAGS
    count = (
        1
        if is_flag and site.file.is_imported(callee_of(condition))
        else site.conditions.decorator_count(node)
    )
    return str(count) if count else None


def _neutral(node: ast.expr, site: Site) -> str | None:
    count = "1" if site.conditions.is_only_for_cuda(node) else devices_needed(node, site)
    if not (count := count or _asks_for_more(node, site)):
        return None
    return gate_for(node, count, [*filter(None, [decorator_capability(node, site)])], site)


def _only_asks_for_one(node: ast.AST, site: Site) -> bool:
    condition = required_condition(node)
    if condition is None or asked_capability(condition, site):
        return False
    return site.conditions.devices_asked(condition) == 1


@rule(
    "gate-decorator",
    ast.Name,
    ast.Attribute,
    ast.Call,
    words=f"{cuda_names.GATE_WORDS}|triton|platform_supports",
)
def gate_decorator(node: ast.expr, site: Site) -> Iterator[Finding]:
    """`requires_cuda`, `onlyCUDA` and their kin skip on every other accelerator.

    An adapter with `gates = "drop"` removes them instead, so that the test runs on the CPU too.
    """
    file = site.file
    decorators = decorators_of(file.parents.get(node))
    if node not in decorators:
        is_read = not is_assigned_to(node) and not (file.call_of(node) or skip_condition(node))
        if is_read and is_mark(node, site) and (mark := _neutral(node, site)):
            yield Edit(replace(file, node, mark), Role.GATE, decorator_capability(node, site))
        return
    neutral = _neutral(node, site)
    is_plain = devices_needed(node, site) == "1" and not asked_capability(node, site)
    single = is_plain or neutral in (ONLY_ACCELERATOR, REQUIRES_ACCELERATOR)
    names = [last_name(each) for each in decorators]
    has_only_cuda_dtypes = cuda_names.CUDA_DTYPES_DECORATOR in names and "dtypes" not in names
    earlier = [_neutral(each, site) for each in decorators[: decorators.index(node)]]
    removal = delete_lines(file, file.line_of(node), node.end_lineno or node.lineno)
    if last_name(node) == cuda_names.CUDA_AND_PLUGIN_DECORATOR:
        yield Harmless()
    elif neutral == ONLY_ACCELERATOR and has_only_cuda_dtypes:
        yield Left("it lists its dtypes for CUDA only")
    elif site.drop_gates and (single or _only_asks_for_one(node, site)):
        yield Edit(removal, Role.GATE)
    elif neutral:
        others = (each for each in decorators if each is not node and _neutral(each, site))
        is_implied = neutral == REQUIRES_ACCELERATOR and any(
            decorator_capability(e, site) for e in others
        )
        splice = removal if neutral in earlier or is_implied else replace(file, node, neutral)
        yield Edit(splice, Role.GATE, decorator_capability(node, site))


EXAMPLES = [
    Rewrites("@requires_cuda\ndef test_a(): ...", "@requires_accelerator\ndef test_a(): ..."),
    Rewrites("@onlyCUDA\ndef test_a(device): ...", "@onlyAccelerator\ndef test_a(device): ..."),
    Rewrites(
        "@skip_if_lt_x_gpu(2)\ndef test_a(): ...",
        '@unittest.skipIf(torch.accelerator.device_count() < 2, "requires 2 devices")\n'
        "def test_a(): ...",
    ),
    Rewrites(
        "@requires_gpu()\ndef test_a(): ...",
        "@requires_accelerator\ndef test_a(): ...",
    ),
    Rewrites(
        '@unittest.skipIf(not HAS_GPU, "no")\ndef test_a():\n    torch.compile(f)()',
        "@requires_accelerator_and_inductor\ndef test_a():\n    torch.compile(f)()",
    ),
    Rewrites(
        '@onlyOn(["cuda", "xpu"])\ndef test_a(device): ...',
        "@onlyAccelerator\ndef test_a(device): ...",
    ),
    Rewrites(
        '@unittest.skipIf(not PLATFORM_SUPPORTS_FP8, "old")\ndef test_a():\n    x.cuda()',
        "@requires_accelerator_and_float8\ndef test_a():\n    x.to(device_type)",
    ),
    Keeps("@requires_cuda\ndef test_a():\n    torch.cuda.CUDAGraph()"),
    Keeps('@requires_cuda\ndef test_a():\n    run(["python", "setup.py", "build"])'),
    Keeps("@onlyCUDA\n@dtypesIfCUDA(torch.half)\ndef test_a(device, dtype): ..."),
]
