import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.rule import Finding, Harmless, Keeps, Left, Rewrites, Site, rule
from torchgraft.source.file import Function, dotted, last_name, string

_VENDOR = r"cuda|cudnn|cublas|cusparse|cusolver|cufft|cutlass|cupti|nccl|nvtx|nvfuser|nvml|nvshmem"
_FEATURES = r"triton|sm\d+orlater|is_sm\d|platform_supports_|is_big_gpu|is_[ah]100|magma|tunable"
_FEATURES += "|philox|functionalize_rng"
# What reads or tunes the code that Inductor generates for a GPU.
_GENERATED = r"run_and_get_\w*code|run_and_get_kernels|run_fw_bw_and_get_code|max_autotune|generated_kernel_count"
# Upstream's helpers that choose CUDA or NCCL for themselves.
_CUDA_HELPERS = r"skip_if_no_gpu|init_multigpu_helper|gpus_for_rank|get_cycles_per_ms|get_gpu_\w+"
_CUDA_HELPERS += r"|_create_scaling_\w+"
_WORDS = f"{_VENDOR}|{_FEATURES}|{_GENERATED}|{_CUDA_HELPERS}"
_CUDAS_ALONE = re.compile(f"(?i){_WORDS}")
_IN_TEXT = re.compile(f"(?i){_VENDOR}|triton|max_autotune|functionalize_rng")
_IN_TEST_NAME = re.compile(
    r"(?i)cudnn|cublas|cusparse|cusolver|cuda_?graph|triton|nvtx|tf32|cutlass"
)
# These decorators do something on CUDA, and nothing elsewhere.
_INERT = re.compile(
    r"dtypesIfCUDA|skipCUDA(?!IfNoCudnn)\w+|expectedFailureCUDA|(skip|xfail)_if_triton\w*|skipGPUIf"
    r"|skip_if_gpu_halide|skip_on_cuda|xfailIfSM\w+|wrap_with_cuda_memory_check"
)


def _is_the_files_own(node: ast.Name | ast.Attribute, site: Site) -> bool:
    """A name of the file's own means nothing by itself. What it stands for is judged elsewhere."""
    if isinstance(node, ast.Name):
        return node.id not in site.file.imports
    if dotted(node).partition(".")[0] in site.file.imports:
        return False
    defined = any(node.attr in each.members for each in site.outline.classes)
    return defined or f".{node.attr} = ".encode() in site.file.data


def _is_turned_off(key: ast.AST, options: ast.Dict) -> bool:
    values = (
        value for each, value in zip(options.keys, options.values, strict=True) if each is key
    )
    return getattr(next(values, None), "value", None) is False


def _named(node: ast.Name | ast.Attribute, site: Site) -> Iterator[Finding]:
    full = site.file.qualified(node) or last_name(node)
    module, _, name = full.rpartition(".")
    subject = name if ".testing._internal" in module and "triton_utils" not in module else full
    if isinstance(node, ast.Attribute) and dotted(node).partition(".")[0] not in site.file.imports:
        subject = name
    if _CUDAS_ALONE.search(subject) and not _is_the_files_own(node, site):
        yield Left(f"{subject} is CUDA's alone")


@rule(
    "cuda-only",
    *(ast.FunctionDef, ast.Call, ast.Name, ast.Attribute, ast.keyword, ast.Constant, ast.JoinedStr),
    words=f"{_WORDS}|tf32",
)
def cuda_only(node: ast.AST, site: Site) -> Iterator[Finding]:
    """What no other rule takes is CUDA's alone: cuDNN, CUDA graphs, Triton, a compute capability.

    A test that reaches it, itself or through a helper, keeps its gate and its body.
    """
    parent = site.file.parents.get(node)
    if isinstance(node, Function):
        subject = _IN_TEST_NAME.search(node.name) if node is site.unit.node else None
        if subject and site.unit.is_test:
            yield Left(f"its name says that it is about {subject[0]}")
    elif node in getattr(parent, "decorator_list", ()) and _INERT.fullmatch(last_name(node)):
        yield Harmless("this decorator acts on CUDA only")
    elif isinstance(node, ast.Name | ast.Attribute):
        yield from _named(node, site)
    elif isinstance(node, ast.keyword) and _CUDAS_ALONE.search(node.arg or ""):
        callee = site.file.qualified(getattr(parent, "func", None))
        if callee.startswith("torch.") and getattr(node.value, "value", True) is not False:
            yield Left(f"the option {node.arg} is CUDA's alone")
    elif isinstance(parent, ast.Dict) and _is_turned_off(node, parent):
        yield Harmless()
    elif (isinstance(node, ast.JoinedStr) or string(node)) and (
        found := _IN_TEXT.search(site.file.text(node))
    ):
        yield Left(f"a text spells out {found[0].lower()}")


EXAMPLES = [
    Keeps("x = x.cuda()\nwith torch.backends.cudnn.flags(enabled=False):\n    run(x)"),
    Keeps('@unittest.skipIf(not SM80OrLater, "old")\ndef test_a():\n    x.cuda()'),
    Keeps("x = x.cuda()\nself.assertExpectedInline(str(x), \"tensor(1, device='cuda:0')\")"),
    Rewrites(
        "@skipCUDAIfRocm\ndef test_a():\n    x_cuda = x.cuda()",
        "@skipCUDAIfRocm\ndef test_a():\n    x_cuda = x.to(device_type)",
    ),
]
