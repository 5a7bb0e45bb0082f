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
    last_name,
    replace,
    rule,
    string,
)
from torchgraft.source.syntax import callee_of, decorators_of, is_assigned_to

_BFLOAT16_FLAGS = ("SM80OrLater", "PLATFORM_SUPPORTS_BF16")
_BFLOAT16 = re.compile(r"(?i)bf(loat)?16")
_OTHER_HAS = provided("other_accelerator_has")


def _spoken_of(text: str) -> list[Capability]:
    """Returns what of Inductor's the text speaks of. Nothing, if it also names what is CUDA's alone."""
    rest = cuda_names.OF_INDUCTOR.sub("", cuda_names.OF_GENERATED_CODE.sub("", text))
    if cuda_names.IN_A_NAME.search(rest) or "cuda" in text.lower():
        return []
    signs = {
        Capability.TRITON: "triton" in cuda_names.OF_GENERATED_CODE.sub("", text).lower(),
        Capability.AUTOTUNING: cuda_names.OF_AUTOTUNING.search(text),
        Capability.GENERATED_CODE: cuda_names.OF_GENERATED_CODE.search(text),
    }
    return [each for each, is_there in signs.items() if is_there]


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


def _capability_flag(node: ast.expr, site: Site) -> Iterator[Finding]:
    """Replaces a question for a capability, or for a GPU that is large enough for autotuning."""
    name, is_gate = last_name(node), Guard.AVAILABLE in site.gate_around(node)
    if (asked := cuda_names.CAPABILITY_FLAGS.get(name)) and is_gate:
        yield Edit(replace(site.file, node, capability_flag(asked)), Role.GATE, asked)
    elif name.lower() == "is_big_gpu":
        splice = replace(site.file, node, f"{provided('is_big_accelerator')}()")
        yield Edit(splice, Role.GATE, Capability.AUTOTUNING if is_gate else None)
        yield Needs(Capability.AUTOTUNING)


def _needs(node: ast.AST, site: Site) -> list[Capability]:
    if isinstance(node, Function):
        return _spoken_of(node.name) if node is site.unit.node and site.unit.is_test else []
    if isinstance(node, ast.keyword):
        named = [] if getattr(node.value, "value", True) is False else _spoken_of(node.arg or "")
        # An option of Triton's only shapes the code that is generated.
        return [Capability.GENERATED_CODE if n == Capability.TRITON else n for n in named]
    if isinstance(node, ast.JoinedStr) or string(node):
        return _spoken_of(site.file.text(node))
    if not site.file.is_imported(node):
        return []
    return _spoken_of(site.file.qualified(node).replace("triton_utils.", "triton"))


@rule(
    "capability",
    *(ast.FunctionDef, ast.Call, ast.Name, ast.Attribute, ast.keyword, ast.Constant, ast.JoinedStr),
    words=f"{cuda_names.OF_INDUCTOR.pattern}|sm70orlater|sm80orlater|platform_supports_",
)
def capability(node: ast.AST, site: Site) -> Iterator[Finding]:
    """Triton, autotuning and bfloat16 are not CUDA's alone. A test that needs one asks the device for it."""
    is_imported = site.file.is_imported(callee_of(node))
    if isinstance(node, ast.expr) and is_imported:
        answers = [*_capability_flag(node, site)]
        if not isinstance(node, ast.Call):
            answers += _wider_flag(node, site)
        if answers:
            yield from answers
            return
    decorators = decorators_of(site.file.parents.get(node))
    is_inert = node in decorators and cuda_names.INERT_DECORATORS.fullmatch(last_name(node))
    needs = [] if is_inert else _needs(node, site)
    if needs and is_assigned_to(node) and Capability.AUTOTUNING not in needs:
        yield Harmless("an option can be set without Triton")
    else:
        yield from map(Needs, needs)


EXAMPLES = [
    Rewrites(
        '@unittest.skipIf(not SM80OrLater, "old")\ndef test_a():\n    x.cuda().bfloat16()',
        '@unittest.skipIf(not (SM80OrLater or other_accelerator_has("bfloat16")), "old")\n'
        "def test_a():\n    x.to(device_type).bfloat16()",
    ),
    Rewrites(
        '@requires_cuda\ndef test_a():\n    check(x.cuda(), "triton_poi")',
        "@requires_accelerator_and_triton\n"
        'def test_a():\n    check(x.to(device_type), "triton_poi")',
    ),
    Rewrites(
        "@requires_cuda\n"
        "def test_a():\n    torch._inductor.config.triton.store_cubin = True\n    x.cuda()",
        "@requires_accelerator\n"
        "def test_a():\n    torch._inductor.config.triton.store_cubin = True\n    x.to(device_type)",
    ),
    Rewrites(
        "@requires_gpu\n@config.patch(max_autotune=True)\ndef test_a():\n    f(x.cuda())",
        "@requires_accelerator_and_autotuning\n@config.patch(max_autotune=True)\n"
        "def test_a():\n    f(x.to(device_type))",
    ),
    Keeps('@requires_cuda\ndef test_a():\n    check(x.cuda(), "triton.cudagraphs")'),
]
