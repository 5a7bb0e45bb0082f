"""Wrappers that turn CUDA's names into the NPU's in a call's arguments."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
from torchgraft_sim import settings

Function = Callable[..., Any]

_DEVICE_KEYWORDS = ("device", "device_type", "map_location", "device_id")


def _text_on_npu(value: Any) -> Any:
    # Any text, as in torch_npu: the path that `torch.load` gets is not spared.
    return value.replace("cuda", "npu") if isinstance(value, str) and "cuda" in value else value


def _on_npu(value: Any, index_is_device: bool) -> Any:
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, dict):
        return {_text_on_npu(key): _text_on_npu(item) for key, item in value.items()}
    if index_is_device and type(value) is int:
        return f"npu:{value}"
    return _text_on_npu(value)


@torch._dynamo.disable  # type: ignore[untyped-decorator]
def _arguments_on_npu(
    args: tuple[Any, ...], kwargs: dict[str, Any], index_is_device: bool
) -> tuple[list[Any], dict[str, Any]]:
    changed = {key: _on_npu(kwargs[key], True) for key in _DEVICE_KEYWORDS if key in kwargs}
    if isinstance(ids := kwargs.get("device_ids"), (list, tuple)):
        changed["device_ids"] = type(ids)(_on_npu(each, index_is_device) for each in ids)
    return [_on_npu(value, index_is_device) for value in args], kwargs | changed


def with_devices_redirected(function: Function) -> Function:
    index_is_device = function.__name__ in ("to", "to_empty")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        positional, keywords = _arguments_on_npu(args, kwargs, index_is_device)
        return function(*positional, **keywords)

    return call


def with_backend_redirected(function: Function) -> Function:
    def renamed(value: Any) -> Any:
        if type(value) is not str:  # so a `Backend` object is left as it is
            return value
        return _text_on_npu(value).replace("nccl", settings.collective_library())

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "backend" in kwargs:
            kwargs["backend"] = renamed(kwargs["backend"])
        return function(*map(renamed, args), **kwargs)

    return call


def redirect(owner: Any, *names: str) -> None:
    for name in names:
        if hasattr(owner, name):
            setattr(owner, name, with_devices_redirected(getattr(owner, name)))


def redirected_class(base: type) -> type:
    class Meta(type(base)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, base)

    return Meta(base.__name__, (base,), {"__new__": with_devices_redirected(base.__new__)})
