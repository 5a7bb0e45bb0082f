import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.rule import provided
from torchgraft.rules import (
    Capability,
    Edit,
    Finding,
    Function,
    Guard,
    Harmless,
    Keeps,
    Needs,
    Rewrites,
    Role,
    Site,
    capability_flag,
    capability_gate,
    last_name,
    replace,
    rule,
    string,
)
from torchgraft.source.syntax import callee_of, decorators_of, is_assigned_to

_TRITON_FLAGS = ("has_triton", "HAS_TRITON")
_BFLOAT16_FLAGS = ("SM80OrLater", "PLATFORM_SUPPORTS_BF16")
_BFLOAT16 = re.compile(r"(?i)bf(loat)?16")
_OTHER_HAS = provided("other_accelerator_has")


def _is_tritons(text: str) -> bool:
    """Tells whether the text speaks of Triton or of generated code, and of nothing that is CUDA's."""
    return bool(cuda_names.OF_TRITON.search(text)) and not cuda_names.IN_A_NAME.search(
        cuda_names.OF_TRITON.sub("", text)
    )


def _widened(node: ast.expr, capability: Capability, role: Role, site: Site) -> Edit:
    text = f"({site.file.text(node)} or {_OTHER_HAS}({site.quoted(capability)}))"
    return Edit(replace(site.file, node, text), role, capability)


def _wider_flag(node: ast.expr, site: Site) -> Iterator[Finding]:
    """Lets other accelerators pass a flag for a generation of NVIDIA's GPUs.

    Tests ask for a generation where they need what came with it.
    """
    name, parent = last_name(node), site.file.parents[node]
    if isinstance(parent, ast.BoolOp) and _OTHER_HAS.strip("\0") in map(last_name, parent.values):
        yield Harmless()
    elif name == "SM70OrLater" and Guard.AVAILABLE in site.gate_around(node):
        yield _widened(node, Capability.INDUCTOR, Role.GATE, site)
    elif name in _BFLOAT16_FLAGS and _BFLOAT16.search(site.unit_text):
        role = Role.GATE if Guard.AVAILABLE in site.gate_around(node) else Role.OPTIONAL
        yield _widened(node, Capability.BFLOAT16, role, site)


def _triton_gate(node: ast.expr, site: Site) -> Iterator[Finding]:
    decorators = decorators_of(site.file.parents.get(node))
    name, triton = last_name(node), Capability.TRITON
    if name == "requires_triton" and node in decorators:
        yield Edit(replace(site.file, node, capability_gate(triton)), Role.GATE, triton)
    elif name in _TRITON_FLAGS and Guard.AVAILABLE in site.gate_around(node):
        yield Edit(replace(site.file, node, capability_flag(triton)), Role.GATE, triton)


def _triton_site(node: ast.AST, site: Site) -> bool:
    if isinstance(node, Function):
        return node is site.unit.node and site.unit.is_test and _is_tritons(node.name)
    if isinstance(node, ast.keyword):
        return _is_tritons(node.arg or "") and getattr(node.value, "value", True) is not False
    if isinstance(node, ast.JoinedStr) or string(node):
        return _is_tritons(site.file.text(node))
    is_imported = site.file.is_imported(node)
    return is_imported and _is_tritons(site.file.qualified(node).replace("triton_utils.", "triton"))


@rule(
    "capability",
    *(ast.FunctionDef, ast.Call, ast.Name, ast.Attribute, ast.keyword, ast.Constant, ast.JoinedStr),
    words=f"{cuda_names.OF_TRITON.pattern}|sm70orlater|sm80orlater|platform_supports_bf16",
)
def capability(node: ast.AST, site: Site) -> Iterator[Finding]:
    """Triton and bfloat16 are not CUDA's alone. A test that needs one asks the device for it."""
    is_imported = site.file.is_imported(callee_of(node))
    if isinstance(node, ast.expr) and is_imported:
        answers = [*_triton_gate(node, site)]
        if not isinstance(node, ast.Call):
            answers += _wider_flag(node, site)
        if answers:
            yield from answers
            return
    decorators = decorators_of(site.file.parents.get(node))
    is_inert = node in decorators and cuda_names.INERT_DECORATORS.fullmatch(last_name(node))
    if not is_inert and _triton_site(node, site):
        is_set = is_assigned_to(node)
        yield (
            Harmless("an option can be set without Triton") if is_set else Needs(Capability.TRITON)
        )


EXAMPLES = [
    Rewrites(
        '@unittest.skipIf(not SM80OrLater, "old")\ndef test_a():\n    x.cuda().bfloat16()',
        '@unittest.skipIf(not (SM80OrLater or other_accelerator_has("bfloat16")), "old")\n'
        "def test_a():\n    x.to(device_type).bfloat16()",
    ),
    Rewrites(
        '@requires_cuda\ndef test_a():\n    check(x.cuda(), "triton_poi")',
        "@requires_accelerator_and_triton\n@requires_accelerator\n"
        'def test_a():\n    check(x.to(device_type), "triton_poi")',
    ),
    Rewrites(
        "@requires_cuda\n"
        "def test_a():\n    torch._inductor.config.triton.store_cubin = True\n    x.cuda()",
        "@requires_accelerator\n"
        "def test_a():\n    torch._inductor.config.triton.store_cubin = True\n    x.to(device_type)",
    ),
    Keeps('@requires_cuda\ndef test_a():\n    check(x.cuda(), "triton.cudagraphs")'),
]
