"""Names that tie code to the CPU."""

import re
import sys
from functools import cache

from torchgraft.source.file import SourceFile
from torchgraft.source.tensors import MAKER_NAME
from torchgraft.source.units import Unit

# Parts of torch that run on the CPU only, or that record the device in what they make.
CPU_PACKAGES = re.compile(
    r"torch\.(ao|quantiz\w*|backends|distributed|multiprocessing|onnx|package|profiler|cpu"
    r"|library|_library|_custom_op|_inductor\.(?!config|test_case|utils\.fresh)|_lazy|_numpy|classes|_subclasses|serialization|hub|amp"
    r"|_C\.(_jit_pass|_freeze|_te\b|_dispatch|_onnx|_functionalization|DispatchKey|_nn\._parse)"
    r"|autograd\.profiler|nn\.(quant|intrinsic|qat|parallel|DataParallel)|nativert|sparse\._"
    r"|utils\.(data|benchmark|cpp_ext|dlpack|mkldnn|tensorboard|mobile|bundled|model_dump)"
    r"|jit\.(mobile|freeze|optimize|_freeze)|ops\.(?!aten|higher_order|prims|load_library)"
    r"|fx\.experimental\.(?!proxy_tensor|symbolic_shapes|_config))"
)
ABOUT_THE_CPU = re.compile(
    r"(?i).*(cpu|mkl|onednn|fbgemm|qnnpack|xnnpack|quant|dlpack|share_memory|pin_memory|is_pinned|fake"
    r"|rng_state|fork_rng|storage(?!_offset)|frombuffer|from_file|default_device|default_tensor_type"
    r"|autocast|pack_padded|pack_sequence|packedsequence|tensor_split|__array|_make_wrapper_subclass).*"
    r"|(default_)?generator|device|get_device|is_meta|to_empty|apply_|map2?_|type|skip_init|opcheck"
    r"|assert\w*Fused|graph_for"
)
# Helpers from outside the file that make no tensor of their own.
KNOWN_HELPERS = re.compile(
    r"(?i).*(skip|xfail|expectedFailure|gradcheck|parametri[sz]e|subtest|warn|temporary|dtype|_types"
    r"|TestCase|swap|slowTest|markDynamo|precision|tolerance|CompileCounter|same$|first_sample).*"
    r"|(IS|TEST|HAS)_\w+|NoTest|TwoTensor|run_tests|disable_gc|noncontiguous_like|is_iterable\w*"
    r"|GENERIC|find_library_location|set_rng_seed|GRAPH_EXECUTOR|ProfilingMode"
    r"|enable_profiling_mode\w*|munge_exc|make_dynamo_test|scoped_load_inline"
)
KNOWN_PACKAGES = {
    *sys.stdlib_module_names,
    *("torch", "functorch", "numpy", "scipy", "pytest", "typing_extensions", "sympy", "expecttest"),
    *("parameterized", "optree", "attr", "yaml", "packaging"),
}


@cache
def _is_cpu_word(word: str) -> bool:
    if word in ("type", "device"):  # helpers mostly read these from what they are given
        return False
    return word == "numpy" or bool(MAKER_NAME.fullmatch(word) or ABOUT_THE_CPU.fullmatch(word))


def is_for_the_cpu(file: SourceFile, unit: Unit) -> bool:
    """By its names alone: a helper may make CPU tensors, or need them."""
    imported = (file.imports[name] for name in unit.names & file.imports.keys())
    if any(CPU_PACKAGES.match(full) or full.startswith(("numpy", "onnx")) for full in imported):
        return True
    packages = (f"torch.{name}" for name in unit.attributes if "torch" in unit.names)
    return any(map(CPU_PACKAGES.match, packages)) or any(map(_is_cpu_word, unit.attributes))
