"""The API under inspection, and what makes a call of it worth a test."""

from __future__ import annotations

import dis
import doctest
import importlib
import inspect
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.testing import make_tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Call = tuple[tuple[Any, ...], dict[str, Any]]
_AMONG_OPS = re.compile(
    r"torch\.(Tensor\.__\w+|(nn\.functional|masked|signal\.windows|sparse)\.[a-z]\w*|\w*(svd|pca|lobpcg)\w*)"
)
_PYBIND_METHOD = type(vars(torch._C.Future)["done"])


class Absent(Exception):
    """The API is not there. The arguments are the names that stand where it would."""


class Unwritable(Exception):
    """A value cannot be written as source."""


def examples_of(value: Any) -> list[str]:
    """Returns the statements of the examples in its docstring."""
    try:
        found = doctest.DocTestParser().get_examples(inspect.getdoc(value) or "")
    except ValueError:  # uneven indentation
        return []
    return [example.source for example in found]


def _gist(error: Exception) -> str:
    return re.split(r"\n|\. ", f"{type(error).__name__}: {error}")[0][:200]


def tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_set_on_instances(owner: Any, name: str) -> bool:
    bases = owner.__mro__ if isinstance(owner, type) else ()
    codes = (getattr(vars(base).get("__init__"), "__code__", None) for base in bases)
    is_declared = any(name in vars(base).get("__annotations__", ()) for base in bases)
    steps = (each for code in codes if code for each in dis.get_instructions(code))
    return is_declared or any((each.opname, each.argval) == ("STORE_ATTR", name) for each in steps)


@dataclass(frozen=True, eq=False)
class InspectedApi:
    name: str
    value: Any
    owner: Any
    module: str  # what a suite imports to reach it

    @classmethod
    def named(cls, name: str) -> InspectedApi:
        parts = name.split(".")
        value: Any
        try:
            owner, value, module = None, importlib.import_module(parts[0]), parts[0]
        except ModuleNotFoundError:
            raise Absent from None
        for length, part in enumerate(parts[1:], start=2):
            owner, prefix = value, ".".join(parts[:length])
            try:
                value = getattr(owner, part)
            except AttributeError:
                if _is_set_on_instances(owner, part):
                    value = property()
                    continue
                try:
                    value = importlib.import_module(prefix)
                except ModuleNotFoundError:
                    rest = parts[length:]
                    near = (".".join((*parts[: length - 1], n, *rest)) for n in dir(owner))
                    raise Absent(*near) from None
            if getattr(getattr(value, "__spec__", None), "name", None) == prefix:
                module = prefix
        return cls(name, value, owner, module)

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def takes_receiver(self) -> bool:
        """Returns whether it is a method or an attribute of the instances of a class."""
        if not isinstance(self.owner, type) or isinstance(self.value, type):
            return False
        static = inspect.getattr_static(self.owner, self.last, self.value)
        is_bound = isinstance(static, staticmethod) or getattr(self.value, "__self__", None)
        return (not is_bound and hasattr(type(self.value), "__get__")) or isinstance(
            static, _PYBIND_METHOD
        )

    @property
    def is_module(self) -> bool:
        return isinstance(self.value, type) and issubclass(self.value, torch.nn.Module)

    @property
    def may_compute(self) -> bool:
        """Returns whether it may be an op or a module, whose results can be compared with the CPU's."""
        if self.takes_receiver and not issubclass(self.owner, torch.Tensor):
            return False
        if isinstance(self.value, type):
            return issubclass(self.value, torch.nn.Module | torch.Tensor) or self.owner is torch
        return callable(self.value)

    @property
    def is_plain_code(self) -> bool:
        """Returns whether it is a Python function that is neither an op nor stands among them."""
        is_op = hasattr(torch.ops.aten, self.last.strip("_")) or _AMONG_OPS.fullmatch(self.name)
        return inspect.isfunction(self.value) and not (
            is_op or self.value.__module__ == "torch.functional"
        )

    def evaluated(self, arguments: str, dtype: Any = torch.float32) -> Call:
        """Returns the arguments that a line of a suite's `samples` stands for."""
        names = {
            "torch": torch,
            "dtype": dtype,
            "make": partial(make_tensor, dtype=dtype, device="cpu", low=-2, high=2),
            "call": lambda *args, **kwargs: (args, kwargs),
        }
        top = self.module.partition(".")[0]
        torch.default_generator.manual_seed(0)
        call: Call = eval(f"call({arguments})", {top: importlib.import_module(top), **names})
        return call

    def run(self, call: Call) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, torch.clone, call)
        if self.is_module:
            return args[0](*args[1:], **kwargs)
        returned = self.value(*args, **kwargs)
        before, after = tensors(call), tensors((args, kwargs))
        changed = [new for old, new in zip(before, after, strict=True) if not old.equal(new)]
        return changed if returned is None else returned

    def flaw(self, call: Call) -> str:
        """Returns why the call shows nothing of a device, or "" if it does."""
        if not (tensors(call) or "device" in call[1]):
            return "it takes no tensor"
        try:
            returned = self.run(call)
            found = [each.detach().to_dense() for each in tensors(returned)]
            if any(each.is_quantized for each in found):
                return "it gives quantized tensors"
            if found and not any(each.isfinite().any() for each in found):
                return "it gives no finite value"
        except Exception as error:
            return _gist(error)
        plain = (bool, int, float, complex, torch.dtype)
        has_value = found or any(isinstance(leaf, plain) for leaf in tree_leaves(returned))
        return "" if has_value else "it gives no tensor and no number"

    def text_flaw(self, arguments: str, dtype: Any = torch.float32) -> str:
        try:
            return self.flaw(self.evaluated(arguments, dtype))
        except Exception as error:
            return _gist(error)

    def is_random(self, call: Call) -> bool:
        state = torch.get_rng_state()
        self.flaw(call)
        return not torch.equal(state, torch.get_rng_state())
