"""A small backend in Python, whose tensors wrap CPU tensors. TOY_LACKS names what it goes without.

It has no storage, and it does nothing until `register_toy()` is called.
"""

import os
import sys
import time
from types import ModuleType

import torch
from torch.utils._pytree import tree_map

LACKS = os.environ.get("TOY_LACKS", "").split(",")
COPIES = ("_to_copy", "copy_", "detach", "empty", "empty_strided")
on_cpu = []  # the ops that have fallen back
allow_rounding = True
_calls = {"started": False, "allocations": 0}


class Toy(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if not _calls["started"]:
            time.sleep(float(os.environ.get("TOY_START_SECONDS", "0")))
        _calls.update(started=True, allocations=_calls["allocations"] + 1)
        geometry = values.shape, values.stride(), values.storage_offset()
        device = "meta" if "dispatch" in LACKS else "toy:0"
        made = cls._make_wrapper_subclass(cls, *geometry, dtype=values.dtype, device=device)
        made.values_ = values
        return made

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        name, kwargs = op.overloadpacket.__name__, dict(kwargs or {})
        if name in LACKS or ("arithmetic" in LACKS and name not in COPIES):
            raise NotImplementedError(f"toy has no {name}")
        if name == "lgamma":
            on_cpu.append("aten::lgamma")
        leaves_device = kwargs.pop("device", None) == torch.device("cpu")
        plain, keywords = tree_map(lambda x: getattr(x, "values_", x), (args, kwargs))
        result = op(*plain, **keywords)
        if args and result is plain[0] and op._schema.is_mutable:
            return args[0]
        if leaves_device:
            return result
        return tree_map(lambda x: Toy(x) if isinstance(x, torch.Tensor) else x, result)


def _module():
    functions = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "synchronize": lambda device=None: None,
        "get_device_name": lambda: "Toy 1",
        "memory_stats": lambda index: {"allocation.all.allocated": _calls["allocations"]},
        "manual_seed_all": lambda seed: None,
        "_is_in_bad_fork": lambda: False,
    }
    module = ModuleType("toy")
    vars(module).update({name: each for name, each in functions.items() if name not in LACKS})
    return module


def register_toy():
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    _setup_privateuseone_for_python_backend("toy", _module())
    if "module" in LACKS:
        del torch.toy, sys.modules["torch.toy"]
    if "dispatch" in LACKS:  # only Python knows where its tensors are
        to, Toy.device = torch.Tensor.to, torch.device("toy:0")
        torch.Tensor.to = lambda x, *where, **options: (
            Toy(x.clone()) if where and "toy" in str(where[0]) else to(x, *where, **options)
        )

    @torch.library.impl("aten::_to_copy", "PrivateUse1")
    def to_copy(values, dtype=None, **options):
        return Toy(values.to(dtype, copy=True))

    @torch.library.impl("aten::empty.memory_format", "PrivateUse1")
    def empty(size, dtype=None, **options):
        return Toy(torch.empty(size, dtype=dtype))

    @torch.library.impl("aten::empty_strided", "PrivateUse1")
    def empty_strided(size, stride, dtype=None, **options):
        return Toy(torch.empty_strided(size, stride, dtype=dtype))
