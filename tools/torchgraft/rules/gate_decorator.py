import ast
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.asked_capability import asked_capability
from torchgraft.adapt.sites.rule import PYTEST
from torchgraft.rules import (
    ONLY_ACCELERATOR,
    REQUIRES_ACCELERATOR,
    TORCH,
    UNITTEST,
    Capability,
    Edit,
    Finding,
    Harmless,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    capability_flag,
    capability_gate,
    delete_lines,
    last_name,
    replace,
    required_condition,
    rule,
    wrapped_call,
)
from torchgraft.source.syntax import decorators_of, is_assigned_to


def _is_mark(node: ast.AST, site: Site) -> bool:
    """Tells whether the gate is a mark of pytest's, which skips before fixtures and serves any class."""
    gate = site.conditions.gate_at(node)
    return bool(gate and "pytest.mark.skipif" in gate.names)


def _spelt_out(node: ast.AST, count: str, capability: Capability | None, site: Site) -> str:
    if count == "1":
        lacks, reason = [f"not {TORCH}.accelerator.is_available()"], "requires an accelerator"
    else:
        lacks = [f"{TORCH}.accelerator.device_count() < {count}"]
        reason = f"requires {count} devices" if count.isdecimal() else "too few devices"
    lacks += [f"not {capability_flag(capability)}"] if capability else []
    head, named = f"@{UNITTEST}.skipIf", ""
    if _is_mark(node, site):
        head, named = f"@{PYTEST}.mark.skipif", "reason="
    inside = f"{' or '.join(lacks)}, {named}{site.quoted(reason)}"
    indent = site.file.indent(site.file.line_of(node))
    return wrapped_call(head, inside, indent, site.file.newline)[1:]


def _ranks(site: Site) -> int:
    """Returns the `world_size` of the test's class, if that is a plain number. Else two, the fewest."""
    sizes = site.unit.owner.lookup("world_size") if site.unit.owner else []
    last = getattr(sizes[0].node, "body", [sizes[0].node])[-1] if sizes else None
    size = getattr(getattr(last, "value", None), "value", None)
    return size if isinstance(size, int) else 2


def _devices_needed(node: ast.expr, site: Site) -> str | None:
    """Returns the number that a gate asks for, as it is written."""
    argument = site.conditions.count_argument(node)
    if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
        name = site.file.qualified(node.func).rpartition(".")[2]
        argument = node.args[0] if name == cuda_names.DEVICE_COUNT_DECORATOR else argument
    if argument:
        text = ast.unparse(argument)
        return f"({text})" if isinstance(argument, ast.IfExp | ast.BoolOp) else text
    if last_name(node) == "skip_if_no_gpu":  # it wants a device for each rank
        return str(_ranks(site))
    count = site.conditions.gate_asks(node)
    return str(count) if count else None


def _neutral(node: ast.expr, site: Site) -> str | None:
    if site.conditions.is_only_for_cuda(node):
        return ONLY_ACCELERATOR
    count = (
        "1" if last_name(node) == cuda_names.COLLECTIVES_DECORATOR else _devices_needed(node, site)
    )
    if not count:
        return None
    capability = asked_capability(node, site)
    if count != "1" or _is_mark(node, site):
        return _spelt_out(node, count, capability, site)
    return capability_gate(capability) if capability else REQUIRES_ACCELERATOR


def _only_asks_for_one(node: ast.AST, site: Site) -> bool:
    condition = required_condition(node)
    if condition is None or asked_capability(condition, site):
        return False
    return site.conditions.devices_asked(condition) == 1


@rule("gate-decorator", ast.Name, ast.Attribute, ast.Call, words=cuda_names.GATE_WORDS)
def gate_decorator(node: ast.expr, site: Site) -> Iterator[Finding]:
    """`requires_cuda`, `onlyCUDA` and their kin skip on every other accelerator.

    An adapter with `gates = "drop"` removes them instead, so that the test runs on the CPU too.
    """
    file = site.file
    decorators = decorators_of(file.parents.get(node))
    if node not in decorators:
        is_read = not is_assigned_to(node) and not file.call_of(node)
        if is_read and _is_mark(node, site) and (mark := _neutral(node, site)):
            yield Edit(replace(file, node, mark), Role.GATE, asked_capability(node, site))
        return
    neutral = _neutral(node, site)
    is_plain = _devices_needed(node, site) == "1" and not asked_capability(node, site)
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
        splice = removal if neutral in earlier else replace(file, node, neutral)
        yield Edit(splice, Role.GATE, asked_capability(node, site))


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
        "@requires_accelerator_and_inductor\ndef test_a(): ...",
    ),
    Rewrites(
        '@onlyOn(["cuda", "xpu"])\ndef test_a(device): ...',
        "@onlyAccelerator\ndef test_a(device): ...",
    ),
    Keeps("@requires_cuda\ndef test_a():\n    torch.cuda.CUDAGraph()"),
    Keeps('@requires_cuda\ndef test_a():\n    run(["python", "setup.py", "build"])'),
    Keeps("@onlyCUDA\n@dtypesIfCUDA(torch.half)\ndef test_a(device, dtype): ..."),
]
