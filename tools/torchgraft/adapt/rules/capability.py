import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites.rule import provided
from torchgraft.backends import cuda_names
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
    dotted,
    last_name,
    replace,
    rule,
    string,
)

_TRITON = re.compile(cuda_names.OF_TRITON, re.IGNORECASE)
_CUDA = re.compile(cuda_names.IN_A_NAME, re.IGNORECASE)
_TRITON_FLAGS = ("has_triton", "HAS_TRITON")
_BFLOAT16_FLAGS = ("SM80OrLater", "PLATFORM_SUPPORTS_BF16")
_BFLOAT16 = re.compile(r"(?i)bf(loat)?16")
_OTHER_HAS = provided("other_accelerator_has")


def _is_tritons(text: str) -> bool:
    """It speaks of Triton or of generated code, and of nothing that is CUDA's."""
    return bool(_TRITON.search(text)) and not _CUDA.search(_TRITON.sub("", text))


def _wider_flag(node: ast.expr, site: Site) -> Iterator[Finding]:
    """Tests ask for a generation of NVIDIA's GPUs where they need what came with it."""
    file, name = site.file, last_name(node)
    parent = file.parents[node]
    if isinstance(parent, ast.BoolOp) and _OTHER_HAS.strip("\0") in map(last_name, parent.values):
        yield Harmless()
    elif name == "SM70OrLater" and Guard.AVAILABLE in site.gate_around(node):
        capability = Capability.INDUCTOR
        text = f"({file.text(node)} or {_OTHER_HAS}({site.quoted(capability)}))"
        yield Edit(replace(file, node, text), Role.GATE, capability)
    elif name in _BFLOAT16_FLAGS and _BFLOAT16.search(site.unit_text):
        capability = Capability.BFLOAT16
        text = f"({file.text(node)} or {_OTHER_HAS}({site.quoted(capability)}))"
        is_gate = Guard.AVAILABLE in site.gate_around(node)
        yield Edit(replace(file, node, text), Role.GATE if is_gate else Role.OPTIONAL, capability)


def _triton_gate(node: ast.expr, site: Site) -> Iterator[Finding]:
    decorators = getattr(site.file.parents.get(node), "decorator_list", ())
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
    is_imported = dotted(node).partition(".")[0] in site.file.imports
    return is_imported and _is_tritons(site.file.qualified(node).replace("triton_utils.", "triton"))


@rule(
    "capability",
    *(ast.FunctionDef, ast.Call, ast.Name, ast.Attribute, ast.keyword, ast.Constant, ast.JoinedStr),
    words=f"{cuda_names.OF_TRITON}|sm70orlater|sm80orlater|platform_supports_bf16",
)
def capability(node: ast.AST, site: Site) -> Iterator[Finding]:
    """Triton and bfloat16 are not CUDA's alone. A test that needs one asks the device for it."""
    is_imported = dotted(getattr(node, "func", node)).partition(".")[0] in site.file.imports
    if isinstance(node, ast.expr) and is_imported:
        answers = [*_triton_gate(node, site)]
        if not isinstance(node, ast.Call):
            answers += _wider_flag(node, site)
        if answers:
            yield from answers
            return
    decorators = getattr(site.file.parents.get(node), "decorator_list", ())
    is_inert = node in decorators and re.fullmatch(cuda_names.INERT_DECORATORS, last_name(node))
    if not is_inert and _triton_site(node, site):
        is_set = isinstance(getattr(node, "ctx", None), ast.Store)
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
