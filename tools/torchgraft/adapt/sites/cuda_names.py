"""The names by which the rules know CUDA's own features. `cuda_names.toml` lists and explains them."""

from torchgraft.backends.capabilities import Capability
from torchgraft.backends.torch_names import CUDA_LIBRARIES, CUDA_SYNONYMS
from torchgraft.source.name_lists import name_lists, one_of

_NAMES = name_lists(__file__)
_WORDS, _FUNCTIONS = _NAMES["words"], _NAMES["functions"]

# Most gates have one of these words. The vocabulary adds those that have none.
GATE_WORDS = "|".join((*CUDA_SYNONYMS, "nccl", "dist_backend"))
# Upstream's decorators that take arguments, or that mean more than a plain gate.
DEVICE_COUNT_DECORATOR = "skip_if_lt_x_gpu"
DECORATORS_FOR_ONE = ("requires_accelerator_dist_backend", "requires_triton")
CUDA_AND_PLUGIN_DECORATOR = "onlyCUDAAndPRIVATEUSE1"
CUDA_DTYPES_DECORATOR = "dtypesIfCUDA"
INERT_DECORATORS = one_of(*_NAMES["inert_decorators"])
SETTINGS = one_of(*_NAMES["settings"])

_IN_NAMES = (*_WORDS["features"], *_WORDS["generated_code"], *_WORDS["helpers"])
IN_A_NAME = one_of("cuda", *CUDA_LIBRARIES, *_IN_NAMES, ignore_case=True)
IN_A_STRING = one_of("cuda", *CUDA_LIBRARIES, *_WORDS["in_a_string"], ignore_case=True)
IN_A_TEST_NAME = one_of(*_WORDS["in_a_test_name"], ignore_case=True)
OF_AUTOTUNING = one_of(*_WORDS["autotuning"], ignore_case=True)
OF_GENERATED_CODE = one_of(*_WORDS["reading_code"], ignore_case=True)
OF_INDUCTOR = one_of("triton", *_WORDS["autotuning"], *_WORDS["reading_code"], ignore_case=True)
CAPABILITY_FLAGS = {flag: Capability(name) for flag, name in _NAMES["capability_flags"].items()}
# What a skip's reason, or other prose, may mention.
IN_PROSE = f"{GATE_WORDS}|cudnn|triton"

IN_ACCELERATOR: dict[str, str] = _FUNCTIONS["in_accelerator"]
IN_EVERY_MODULE = {*IN_ACCELERATOR, *_FUNCTIONS["in_every_module"]}
SILENT_WITHOUT_CUDA = set(_FUNCTIONS["silent_without_cuda"])
IN_ACCELERATOR_MODULES = {*SILENT_WITHOUT_CUDA, *_FUNCTIONS["in_accelerator_modules"]}
