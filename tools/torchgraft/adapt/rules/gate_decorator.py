import ast
from collections.abc import Iterator

from torchgraft.adapt.rule import (
    ONLY_ACCELERATOR,
    REQUIRES_ACCELERATOR,
    TORCH,
    UNITTEST,
    Edit,
    Finding,
    Harmless,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    rule,
)
from torchgraft.source.cuda_conditions import skip_condition
from torchgraft.source.edits import delete_lines, replace, wrapped_call
from torchgraft.source.file import last_name


def _count_gate(node: ast.AST, count: str, site: Site) -> str:
    reason = site.quoted(f"requires {count} devices" if count.isdecimal() else "too few devices")
    inside = f"{TORCH}.accelerator.device_count() < {count}, {reason}"
    indent = site.file.indent(site.file.line_at(site.file.start(node)))
    return wrapped_call(f"@{UNITTEST}.skipIf", inside, indent, site.file.newline)[1:]


def _neutral(node: ast.expr, site: Site) -> str | None:
    arguments = node.args if isinstance(node, ast.Call) else []
    name = site.file.qualified(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]
    if name == "onlyCUDA" or (
        name == "onlyOn" and arguments and site.conditions.names_cuda(arguments[0])
    ):
        return ONLY_ACCELERATOR
    if name == "skip_if_lt_x_gpu" and len(arguments) == 1 and not node.keywords:  # type: ignore[attr-defined]
        count = site.file.text(arguments[0])
        return REQUIRES_ACCELERATOR if count == "1" else _count_gate(node, count, site)
    count = str(site.conditions.gate_asks(node))
    return {"0": None, "1": REQUIRES_ACCELERATOR}.get(count, _count_gate(node, count, site))


def _only_asks_for_one(node: ast.AST, site: Site) -> bool:
    condition, runs_if = skip_condition(node) or (node, False)
    if isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not):
        condition, runs_if = condition.operand, not runs_if
    return runs_if and site.conditions.devices_asked(condition) == 1


@rule("gate-decorator", ast.Name, ast.Attribute, ast.Call, words="cuda|gpu|nccl")
def gate_decorator(node: ast.expr, site: Site) -> Iterator[Finding]:
    """`requires_cuda`, `onlyCUDA` and their kin skip on every other accelerator.

    An adapter with `gates = "drop"` removes them instead, so that the test runs on the CPU too.
    """
    file = site.file
    decorators = getattr(file.parents.get(node), "decorator_list", ())
    if node not in decorators:
        return
    neutral = _neutral(node, site)
    single = neutral in (ONLY_ACCELERATOR, REQUIRES_ACCELERATOR)
    names = [last_name(each) for each in decorators]
    earlier = [_neutral(each, site) for each in decorators[: decorators.index(node)]]
    removal = delete_lines(file, file.line_at(file.start(node)), node.end_lineno or node.lineno)
    if last_name(node) == "onlyCUDAAndPRIVATEUSE1":
        yield Harmless()
    elif neutral == ONLY_ACCELERATOR and "dtypesIfCUDA" in names and "dtypes" not in names:
        yield Left("it lists its dtypes for CUDA only")
    elif site.drop_gates and (single or _only_asks_for_one(node, site)):
        yield Edit(removal, Role.GATE)
    elif neutral:
        yield Edit(removal if neutral in earlier else replace(file, node, neutral), Role.GATE)


EXAMPLES = [
    Rewrites("@requires_cuda\ndef test_a(): ...", "@requires_accelerator\ndef test_a(): ..."),
    Rewrites("@onlyCUDA\ndef test_a(device): ...", "@onlyAccelerator\ndef test_a(device): ..."),
    Rewrites(
        "@skip_if_lt_x_gpu(2)\ndef test_a(): ...",
        '@unittest.skipIf(torch.accelerator.device_count() < 2, "requires 2 devices")\n'
        "def test_a(): ...",
    ),
    Keeps("@requires_cuda\ndef test_a():\n    torch.cuda.CUDAGraph()"),
    Keeps('@requires_cuda\ndef test_a():\n    run(["python", "setup.py", "build"])'),
    Keeps("@onlyCUDA\n@dtypesIfCUDA(torch.half)\ndef test_a(device, dtype): ..."),
]
