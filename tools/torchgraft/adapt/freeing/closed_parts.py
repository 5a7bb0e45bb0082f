"""Parts of torch that serve CUDA and the CPU only, although their names do not say so."""

import ast
import re
from functools import cache

from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import dotted, last_name, string
from torchgraft.source.units import Test
from torchgraft.upstream.shared_helpers import HELPER_FOLDER

_PARTS = {
    "the TorchScript fuser": r"assert\w*Fused|FUSION_GROUP|graph_for|_jit_pass_\w+|freeze|optimize_for_inference",
    "the profiler": r"profiler?|_?profile_\w+|ProfilerActivity|supported_activities",
    "RPC with tensors on a device": r"to_here|RemoteModule|rpc_a?sync",
    "symmetric memory": r"_SymmetricMemory|symm_mem|_symmetric_memory",
    "DLPack": r"\w*dlpack\w*",
    "DataParallel": r"DataParallel|Broadcast|data_parallel|parallel_apply|scatter_gather"
    r"|(?:broadcast|reduce_add)_coalesced",
    "memory that processes share": r"\w*multiprocessing_contexts?|share_memory_|is_shared|_share_\w+",
    "kernels that are registered by device": r"register_autocast|_custom_op|custom_ops",
    "an estimator of run times": r"SACEstimator|RuntimeEstimator",
    "associative_scan": r"associative_scan",
    "the fused attention kernels": r"_transform_bias_rescale_qkv|_native_multi_head_attention",
    "a compiled extension": r"(?:install_)?cpp_extension|load_inline|init_torchbind_\w+"
    r"|aot[i_]\w*compile_and\w*|AOTI\w+",
}
_PART = re.compile("|".join(f"({pattern})" for pattern in _PARTS.values()))
# Upstream's bases that start their processes on CUDA, or else on the CPU, whatever the test says.
_BASES = re.compile(
    r"torch\.testing\._internal\.(common_fsdp|distributed)\..*(Test|TestBase|TestMultiThread|Fixture)"
    r"|torch\.testing\._internal\.common_distributed\.DynamoDistributed\w+"
)
# These collective libraries take CUDA and CPU tensors only.
_CLOSED_LIBRARIES = ("gloo", "ucc")
_OTHER_COLLECTIVES = re.compile(r"""["':]nccl["']|Backend\.NCCL|default_backend_for_device""")
# Other modules have functions of these names, which serve any device.
_OF_DATA_PARALLEL = {"replicate", "scatter", "gather"}


@cache
def _part(word: str) -> str:
    match = _PART.fullmatch(word)
    return list(_PARTS)[match.lastindex - 1] if match and match.lastindex else ""


def _runs_setup_script(file: SourceFile, test: Test) -> bool:
    units = (unit for unit in test.reach if "setup.py" in file.text(unit.node))  # spares a walk
    nodes = (node for unit in units for node in unit.nodes if type(node) is ast.Constant)
    naming = (node for node in nodes if "setup.py" in (string(node) or ""))
    return any(not isinstance(file.parents.get(node), ast.Expr) for node in naming)  # no docstring


def _unread_base(file: SourceFile, test: Test, outside: OutsideReach) -> str:
    serves_plugins = file.vocabulary.release_has("DTensorTestBase(PrivateUse1)")
    for base in (base for c in (test.owner.lineage if test.owner else ()) for base in c.node.bases):
        full = file.qualified(base)
        is_open = serves_plugins and ".common_dtensor." in full
        if _BASES.fullmatch(full) and not (is_open or outside.find(dotted(base))):
            return (
                f"its base class {dotted(base)} chooses between CUDA and the CPU itself, and the "
                f"upstream folder has no {HELPER_FOLDER} to patch"
            )
    return ""


def _uses_alone(library: str, file: SourceFile, test: Test, outside: OutsideReach) -> bool:
    """A helper may serve several libraries, so the test's own word counts first."""
    if not file.has_text(library):
        return False
    decorators = getattr(test.function.node, "decorator_list", ())
    is_gated = f"requires_{library}" in map(last_name, decorators)
    if is_gated and not any("nccl" in file.text(each) for each in decorators):
        return True
    if outside.has_choosing_base(test.owner):
        return False
    texts = " ".join(file.text(unit.node) for unit in test.reach)
    named = rf"""(?i)(ProcessGroup|Backend\.|requires_){library}|["']{library}["']"""
    return bool(re.search(named, texts)) and not _OTHER_COLLECTIVES.search(texts)


def _calls_data_parallel(file: SourceFile, test: Test) -> bool:
    if not file.has_text("nn.parallel") or not _OF_DATA_PARALLEL.intersection(test.words):
        return False
    calls = (node for unit in test.reach for node in unit.nodes if isinstance(node, ast.Call))
    names = (file.qualified(call.func).rpartition(".") for call in calls)
    return any(
        module == "torch.nn.parallel" and name in _OF_DATA_PARALLEL for module, _, name in names
    )


def closed_part(file: SourceFile, test: Test, outside: OutsideReach | None = None) -> str:
    """Why the test can run on no other accelerator, or nothing."""
    outside = outside or OutsideReach(file.outline, None, lambda unit: ())
    if reason := _unread_base(file, test, outside):
        return reason
    for library in _CLOSED_LIBRARIES:
        if _uses_alone(library, file, test, outside):
            return f"its collectives are {library}'s, which takes CUDA and CPU tensors only"
    words = sorted(test.words) + (["DataParallel"] if _calls_data_parallel(file, test) else [])
    if part := next(filter(None, map(_part, words)), ""):
        return f"it uses {part}, which torch has for CUDA and the CPU only"
    if _runs_setup_script(file, test):
        return "it builds an extension, whose kernels are for CUDA and the CPU only"
    decorators = getattr(test.function.node, "decorator_list", ())
    if not {"expectedFailure", "xfail"}.isdisjoint(map(last_name, decorators)):
        return "it records a failure that was seen on CUDA"
    if any(word.startswith("assertExpected") for word in words):
        return "it compares with a text that was recorded on CUDA"
    return ""
