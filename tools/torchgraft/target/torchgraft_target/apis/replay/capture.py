"""Reads a captured call without running code from its file."""

import codecs
import io
import pickle
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

_KEYS = (
    *("init_param_args", "init_param_kwargs", "call_param_args", "call_param_kwargs"),
    *("needs_input_grad", "grad_output"),
)
_PLAIN = (bool, int, float, complex, str, bytes, slice, type(None), type(...), torch.dtype)
_LEGACY_MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)[2:-1]


class BadCapture(Exception):
    pass


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *_: Any) -> Any:
    """Rebuilds a tensor without its hooks, and without the NPU's private memory format."""
    return torch._utils._rebuild_tensor(storage, offset, size, stride)


def _typed_tensor(
    storage: Any, offset: int, size: Any, stride: Any, _grad: Any, _hooks: Any, dtype: Any, *_: Any
) -> Any:
    return torch.empty(0, dtype=dtype).set_(storage._untyped_storage, offset, size, stride)


def _numpy_dtype(code: Any, *_: Any) -> Any:
    import numpy

    dtype = numpy.dtype(code, copy=True)
    if dtype.kind not in "biufc":
        raise BadCapture(f"it holds an array of {dtype}, and only numbers are allowed")
    return dtype


def _numpy(name: str) -> Any:
    # NumPy's own constructors can make an array of pointers from bytes, so none is handed out.
    import numpy

    def from_bytes(data: Any, dtype: Any, shape: Any = (), order: Any = "C") -> Any:
        return numpy.frombuffer(data, dtype).reshape(shape, order=order).copy()

    return {
        "dtype": _numpy_dtype,
        "ndarray": "ndarray",
        "_reconstruct": lambda *_: numpy.empty(0),
        "_frombuffer": from_bytes,
        "scalar": lambda dtype, data: from_bytes(data, dtype).item(),
    }.get(name)


def _allowed(module: str, name: str) -> Any:
    if module.partition(".")[0] == "numpy":
        return _numpy(name)
    if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
        return dtype
    if module in ("builtins", "__builtin__"):
        return {"complex": complex, "slice": slice, "Ellipsis": ...}.get(name)
    return {
        "collections.OrderedDict": OrderedDict,
        "_codecs.encode": lambda text, *_: codecs.encode(text, "latin-1"),
        "torch.Size": torch.Size,
        "torch.device": lambda *_: torch.device("cpu"),
        "torch.storage.UntypedStorage": torch.UntypedStorage,
        # Torch's own would read the bytes with no restriction.
        "torch.storage._load_from_bytes": _load,
        "torch._utils._rebuild_tensor_v2": _tensor,
        "torch._utils._rebuild_tensor_v3": _typed_tensor,
        "torch._utils._rebuild_parameter": lambda data, *_: data,
        "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda data, *_: data,
        "torch._utils._rebuild_device_tensor_from_numpy": (
            lambda data, dtype, *_: torch.from_numpy(data).to(dtype)
        ),
        "torch_npu.utils.storage._rebuild_npu_tensor": _tensor,
    }.get(f"{module}.{name}")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (found := _allowed(module, name)) is None:
            raise BadCapture(
                f"it names {module}.{name}. Only tensors, arrays and plain containers are loaded"
            )
        return found


def _load(data: bytes) -> Any:
    if data.startswith(b"PK\x03\x04"):
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
        if any("constants.pkl" in name for name in names):
            raise BadCapture("it is a TorchScript program")  # which torch.load would compile
    elif _LEGACY_MAGIC not in data[:32]:
        return _Unpickler(io.BytesIO(data)).load()
    restricted = types.SimpleNamespace(
        __name__="pickle", Unpickler=_Unpickler, load=lambda file, **_: _Unpickler(file).load()
    )
    return torch.load(io.BytesIO(data), "cpu", restricted, weights_only=False)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if type(value).__name__ == "ndarray":
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("=")))
    if type(value) is torch.Tensor:
        return value.detach()
    if isinstance(value, (*_PLAIN, torch.device)):
        return value
    raise BadCapture(f"it holds a {type(value).__name__}, which is no tensor and no plain value")


def read_capture(path: Path) -> dict[str, Any]:
    try:
        capture = _plain(_load(path.read_bytes()))
    except BadCapture:
        raise
    except RecursionError as error:
        raise BadCapture("it is nested too deeply, or holds itself") from error
    except Exception as error:  # a damaged pickle may raise anything
        cause = f"{type(error).__name__}: {error}"
        raise BadCapture(f"it is no whole pickle or torch.save file ({cause})") from error
    if not isinstance(capture, dict) or not capture.keys() & set(_KEYS[2:4]):
        raise BadCapture(f"it must be a dict with {', '.join(_KEYS)}")
    for key in _KEYS[:5]:
        kind = list | tuple if key.endswith("_args") else dict
        if not isinstance(capture.get(key), kind | None):
            raise BadCapture(f"{key} must be a {'dict' if kind is dict else 'list'}")
    return {key: capture.get(key) for key in _KEYS}
