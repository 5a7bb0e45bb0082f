"""Classifies how a test failed, without what is particular to that test."""

import re

from torchgraft.report.causes import without_particulars
from torchgraft.report.results import RAISED, Result
from torchgraft.target.torchgraft_target.errors import error_line

_EXCEPTION = re.compile(r"(?m)^[A-Za-z_][\w.]*(?:Error|Exception)\b.*")
_DTYPE = re.compile(r"(?i)\b(?:torch\.|DT_)?(?:b?float|u?int|complex)\d+\b")
# In torch's own words.
_MIXING = re.compile(
    r"Expected all tensors to be on the same device"
    r"|indices should be either on cpu or on the same device"
    r"|can't convert \S+ device type tensor to numpy"
    r"|Expected a '\w+' device type for generator but found"
)
_NO_CUDA = re.compile(
    r"Torch not compiled with CUDA enabled"
    r"|Cannot initialize CUDA without ATen_cuda"
    r"|PyTorch is not linked with support for cuda devices"
    r"|Found no NVIDIA driver on your system"
    r"|No CUDA GPUs are available"
)
_REFUSAL = re.compile(
    r"(?i)\b(?:unknown|unsupported|unrecognized|invalid) device|device.{0,40}not supported"
)
_OF_THE_COMPILER = re.compile(r"(torch\._\w+\.exc\.)?(BackendCompilerFailed|InductorError)\b")
_MISSING = re.compile(
    r"NotImplementedError|ImportError|ModuleNotFoundError|AttributeError: module '"
)


def _first_error(failure: Result) -> str:
    # Upstream wraps an error in another that names the sample. The inner one comes first.
    found = _EXCEPTION.search(failure.details) if failure.outcome in RAISED else None
    return error_line(failure.details[found.start() :] if found else failure.message)


def symptom(failure: Result) -> str:
    return without_particulars(_DTYPE.sub("N", _first_error(failure)[:200]))


def wording(failure: Result) -> str:
    """Returns the failure's symptom, with the dtypes that it names."""
    return without_particulars(_first_error(failure)[:200])


def place(failure: Result) -> list[str]:
    """Returns the lines of its own file that its traceback goes through."""
    name = re.escape(failure.path.rpartition("/")[2])
    return re.findall(rf'File "(?:[^"]*/)?{name}", line (\d+)', failure.details)


def mixes_devices(failure: Result) -> bool:
    return bool(_MIXING.search(_first_error(failure)))


def asks_for_cuda(failure: Result) -> bool:
    return bool(_NO_CUDA.search(_first_error(failure)) or _NO_CUDA.search(failure.message))


def lacks_a_feature(failure: Result) -> bool:
    """Returns whether something is missing, which may be the backend's fault though its ops are right."""
    return misses_a_name(failure) or _first_error(failure).startswith("AttributeError")


def misses_a_name(failure: Result) -> bool:
    """Returns whether a module or function is missing, which no wrong value can cause."""
    return bool(_MISSING.match(_first_error(failure)))


def refuses_the_device(failure: Result, device_type: str) -> bool:
    error = _first_error(failure)
    # With an index, the error is about one card, and not about the kind of device.
    names_it = re.search(rf"(?i)\b(?:{re.escape(device_type)}|privateuse(?:1|one))\b(?!:\d)", error)
    return bool(names_it and _REFUSAL.search(error))


def stops_in_compiler(failure: Result) -> bool:
    return bool(_OF_THE_COMPILER.match(failure.message))
