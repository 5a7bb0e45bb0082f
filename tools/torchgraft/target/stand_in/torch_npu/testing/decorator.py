"""The vendor's way to repeat a test for several dtypes and memory formats."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch

Test = Callable[..., Any]


def _marking(attribute: str, values: tuple[Any, ...]) -> Callable[[Test], Test]:
    if not values:
        raise RuntimeError(f"No {attribute} given")

    def mark(test: Test) -> Test:
        setattr(test, attribute, values)
        return test

    return mark


def Dtypes(*dtypes: torch.dtype) -> Callable[[Test], Test]:
    if strangers := [each for each in dtypes if not isinstance(each, torch.dtype)]:
        raise RuntimeError(f"Unknown dtype in {strangers}")
    return _marking("dtypes", dtypes)


def Formats(*formats: int) -> Callable[[Test], Test]:
    return _marking("formats", formats)


def _variant(test: Test, choice: dict[str, Any]) -> Test:
    # A value goes to the parameter whose name holds its kind, such as `npu_format`.
    parameters = inspect.getfullargspec(test).args
    given = {"device": "npu"} if "device" in parameters else {}
    for kind, value in choice.items():
        takers = [name for name in parameters if kind in name]
        if len(takers) > 1:
            raise RuntimeError(f"Multiple matches for {kind}")
        given[takers[0] if takers else kind] = value

    @functools.wraps(test)
    def variant(case: Any) -> Any:
        return test(case, **given)

    return variant


def instantiate_tests(cls: type) -> type:
    for name, test in list(vars(cls).items()):
        kinds = [kind for kind in ("dtype", "format") if hasattr(test, f"{kind}s")]
        if not kinds:
            continue
        delattr(cls, name)
        for values in itertools.product(*(getattr(test, f"{kind}s") for kind in kinds)):
            variant = _variant(test, dict(zip(kinds, values, strict=True)))
            variant.__name__ = "_".join([name, *(str(v).removeprefix("torch.") for v in values)])
            setattr(cls, variant.__name__, variant)
    return cls
