"""The names of torch's dtypes."""

from collections.abc import Iterable
from typing import Annotated

from torchgraft.errors import did_you_mean
from torchgraft.workspace.records import BadItem, Parsed, Words

# Those for which OpInfo has samples.
COMMON_DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
)
DTYPES = (
    *COMMON_DTYPES,
    *("uint16", "uint32", "uint64", "qint8", "quint8", "qint32", "quint4x2", "quint2x4"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    "float4_e2m1fn_x2",
)
_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
COMPLEX = ("complex32", "complex64", "complex128")
# The words in the names of upstream's functions such as `floating_and_complex_types_and`.
_FLOATING, _INTEGRAL = ("float32", "float64"), ("uint8", "int8", "int16", "int32", "int64")
_GROUPS = {
    "floating": _FLOATING,
    "integral": _INTEGRAL,
    "all": (*_FLOATING, *_INTEGRAL),
    "complex": ("complex64", "complex128"),
    "half": ("float16",),
    "types": (),
    "and": (),
}


def dtype_group(function: str) -> tuple[str, ...]:
    """Returns the dtypes that a function such as `floating_types_and` lists, if it is known."""
    words = function.split("_")
    is_known = "types" in words and all(word in _GROUPS for word in words)
    return tuple(name for word in words for name in _GROUPS[word]) if is_known else ()


def dtypes_meant(text: str) -> tuple[str, ...]:
    """Returns the dtypes that a name such as `torch.float64`, `double` or `complex` stands for."""
    name = text.strip().lower().removeprefix("torch.")
    name = _ALIASES.get(name, name)
    return (name,) if name in DTYPES else COMPLEX if name == "complex" else ()


def no_such_dtype(text: str) -> str:
    hint = did_you_mean(text[:100].removeprefix("torch."), (*DTYPES, "complex"))
    return f"there is no dtype {text[:100]!r}.{hint or ' Known dtypes: ' + ', '.join(DTYPES) + '.'}"


def _all_meant(names: Iterable[str]) -> tuple[str, ...]:
    found: list[str] = []
    for name in names:
        if not (meant := dtypes_meant(name)):
            raise BadItem(no_such_dtype(name), name)
        found += meant
    return tuple(dict.fromkeys(found))


Dtypes = Annotated[tuple[str, ...], Parsed(Words, _all_meant)]


def in_order(dtypes: Iterable[str]) -> tuple[str, ...]:
    places = {name: place for place, name in enumerate(DTYPES)}
    return tuple(sorted(set(dtypes), key=lambda name: (places.get(name, len(places)), name)))
