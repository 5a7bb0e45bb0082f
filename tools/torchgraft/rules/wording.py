import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.gate_text import accelerator_condition, usual_reason
from torchgraft.rules import (
    Edit,
    Finding,
    Guard,
    Harmless,
    Keeps,
    Rewrites,
    Role,
    Site,
    last_name,
    replace,
    rule,
    skip_condition,
    string,
)
from torchgraft.source.edits import LONGEST_LINE

_PROSE_TAKERS = re.compile(
    r"(?i).*skip.*|.*xfail.*|print|fail|warn(ing)?|info|debug|subTest|parametrize|.*Error|Exception"
)
# How many of an assertion's arguments are values. The next one is its message.
_VALUES = {"assertTrue": 1, "assertFalse": 1, "assertEqual": 2, "assertLess": 2, "assertGreater": 2}


def _reworded(reason: str) -> str:
    reason = re.sub(
        r"(?i)\b(?<!torch\.)(cuda gpu|cuda device|cuda|gpu)(s?)\b(?![.-]\w)",
        r"accelerator\2",
        reason,
    )
    return re.sub(r"(?i)\bnccl\b(?![.-]\w)", "collectives", reason)


def _fitting(reason: str, gate: ast.Call, site: Site) -> str:
    """Returns the reason, or the usual short one if a gate that only asks for devices would wrap."""
    if not (count := site.conditions.decorator_count(gate)):
        return reason
    head = f"{site.file.indent(gate.lineno)}@{site.file.text(gate.func)}"
    line = f"{head}({accelerator_condition(count, present=False)}, {reason})"
    return (
        reason
        if len(line.replace("\0", "")) <= LONGEST_LINE
        else site.quoted(usual_reason(str(count)))
    )


def _explains_a_gate(call: ast.AST | None, site: Site) -> bool:
    if call is None:
        return False
    if skip_condition(call):
        return Guard.AVAILABLE in site.conditions.decorator_guard(call)
    if "skip" not in last_name(call).lower():
        return False
    branch = next((each for each in site.file.ancestors(call) if isinstance(each, ast.If)), None)
    counts = branch and any(map(site.conditions.is_count, ast.walk(branch.test)))
    return bool(counts) or Guard.ABSENT in site.conditions.guard(call)


@rule("wording", ast.Constant, ast.JoinedStr, words=cuda_names.IN_PROSE)
def wording(node: ast.Constant | ast.JoinedStr, site: Site) -> Iterator[Finding]:
    """A gate's reason follows the gate. Other prose about CUDA stays, and holds no test back."""
    if isinstance(node, ast.Constant) and string(node) is None:
        return
    inner: ast.AST = node
    parent = site.file.parents.get(node)
    while isinstance(parent, ast.BinOp) or (parent and last_name(parent) == "format"):
        inner, parent = parent, site.file.parents.get(parent)
    named = parent.arg if isinstance(parent, ast.keyword) else None
    call = site.file.parents[parent] if parent and named else parent
    is_message = named in ("msg", "reason") or getattr(parent, "msg", None) is inner
    if isinstance(call, ast.Call) and _explains_a_gate(call, site) and string(node):
        text = site.file.text(node)
        reworded = _fitting(_reworded(text), call, site)
        if reworded == text:
            yield Harmless()
        else:
            yield Edit(replace(site.file, node, reworded), Role.OPTIONAL)
    elif is_message or isinstance(parent, ast.Expr):
        yield Harmless()
    elif isinstance(call, ast.Call) and not site.conditions.names_cuda(node):
        values = call.args[: _VALUES.get(last_name(call))]
        is_value = named or inner in values or inner is call.func
        if not is_value or _PROSE_TAKERS.fullmatch(last_name(call)):
            yield Harmless()


EXAMPLES = [
    Rewrites(
        'if torch.cuda.device_count() < size:\n    self.skipTest("too few CUDA devices")\nx.cuda()',
        'if torch.accelerator.device_count() < size:\n    self.skipTest("too few accelerators")\n'
        "x.to(device_type)",
    ),
    Rewrites(
        '@unittest.skipIf(not TEST_CUDA, "CUDA not available")\ndef test_a(): ...',
        '@unittest.skipIf(not torch.accelerator.is_available(), "accelerator not available")\n'
        "def test_a(): ...",
    ),
    Rewrites(
        'assert x.cuda().all(), "wrong on CUDA"',
        'assert x.to(device_type).all(), "wrong on CUDA"',
    ),
    Keeps('with self.assertRaisesRegex(RuntimeError, "CUDA error"):\n    x.cuda().view(7)'),
]
