import ast
from collections.abc import Iterator
from itertools import pairwise

from torchgraft.adapt.sites import cuda_names
from torchgraft.rules import (
    Finding,
    Function,
    Harmless,
    Keeps,
    Left,
    Rewrites,
    Site,
    dotted,
    last_name,
    rule,
    string,
)
from torchgraft.source.gate_definitions import GateKind
from torchgraft.source.syntax import decorators_of


def _is_the_files_own(node: ast.Name | ast.Attribute, site: Site) -> bool:
    """Tells whether the file defines the name itself. Then its definition is judged, not its words."""
    if isinstance(node, ast.Name):
        return node.id not in site.file.imports
    if site.file.is_imported(node):
        return False
    return node.attr in site.outline.attribute_names


def _is_turned_off(name: ast.AST, parent: ast.AST | None) -> bool:
    """Tells whether the node names an option, as in `{name: False}` or `patch(name, False)`."""
    pairs: list[tuple[ast.AST | None, ast.AST]] = []
    if isinstance(parent, ast.Dict):
        pairs += zip(parent.keys, parent.values, strict=True)
    elif isinstance(parent, ast.Call) and last_name(parent) in ("patch", "object"):
        pairs += pairwise(parent.args)
    return any(key is name and getattr(value, "value", None) is False for key, value in pairs)


def _named(node: ast.Name | ast.Attribute, site: Site) -> Iterator[Finding]:
    full = site.file.qualified(node) or last_name(node)
    module, _, name = full.rpartition(".")
    subject = name if ".testing._internal" in module and "triton_utils" not in module else full
    if isinstance(node, ast.Attribute) and not site.file.is_imported(node):
        subject = name
    gate = site.conditions.known.get(dotted(node))
    if gate and gate.kind != GateKind.OTHER and isinstance(node.ctx, ast.Load):
        yield Left(f"the gate {dotted(node)} is used in a way that has no neutral spelling")
    elif cuda_names.IN_A_NAME.search(subject) and not _is_the_files_own(node, site):
        yield Left(f"{subject} is CUDA's alone")


@rule(
    "cuda-only",
    *(ast.FunctionDef, ast.Call, ast.Name, ast.Attribute, ast.keyword, ast.Constant, ast.JoinedStr),
    ast.MatchClass,
    words=f"{cuda_names.IN_A_NAME.pattern}|{cuda_names.IN_A_TEST_NAME.pattern}",
)
def cuda_only(node: ast.AST, site: Site) -> Iterator[Finding]:
    """What no other rule takes is CUDA's alone: cuDNN, CUDA graphs, Triton, a compute capability.

    A test that reaches it, itself or through a helper, keeps its gate and its body.
    """
    parent = site.file.parents.get(node)
    if isinstance(node, Function):
        subject = cuda_names.IN_A_TEST_NAME.search(node.name) if node is site.unit.node else None
        if subject and site.unit.is_test:
            yield Left(f"its name says that it is about {subject[0]}")
    elif node in decorators_of(parent) and cuda_names.INERT_DECORATORS.fullmatch(last_name(node)):
        yield Harmless("this decorator acts on CUDA only")
    elif isinstance(node, ast.Name | ast.Attribute):
        yield from _named(node, site)
    elif isinstance(node, ast.keyword) and cuda_names.IN_A_NAME.search(node.arg or ""):
        callee = site.file.qualified(getattr(parent, "func", None))
        if callee.startswith("torch.") and getattr(node.value, "value", True) is not False:
            yield Left(f"the option {node.arg} is CUDA's alone")
    elif _is_turned_off(node, parent):
        yield Harmless()
    elif isinstance(node, ast.JoinedStr | ast.MatchClass) or string(node):
        found = cuda_names.IN_A_STRING.search(site.file.text(node))
        if found:
            yield Left(f"a text spells out {found[0].lower()}")


EXAMPLES = [
    Rewrites(
        'with config.patch("triton.cudagraphs", False):\n    x.cuda()',
        'with config.patch("triton.cudagraphs", False):\n    x.to(device_type)',
    ),
    Keeps("x = x.cuda()\nwith torch.backends.cudnn.flags(enabled=True):\n    run(x)"),
    Keeps('@unittest.skipIf(not SM80OrLater, "old")\ndef test_a():\n    x.cuda()'),
    Keeps("x = x.cuda()\nself.assertExpectedInline(str(x), \"tensor(1, device='cuda:0')\")"),
    Rewrites(
        "@skipCUDAIfRocm\ndef test_a():\n    x_cuda = x.cuda()",
        "@skipCUDAIfRocm\ndef test_a():\n    x_cuda = x.to(device_type)",
    ),
]
