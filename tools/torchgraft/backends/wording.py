"""How a backend words its refusals and its fallbacks: `[wording]` in its profile."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from torchgraft.backends.dtypes import COMPLEX, DTYPES, dtypes_meant, no_such_dtype
from torchgraft.target.torchgraft_target.messages import Wording
from torchgraft.workspace.tables import Table

_REFUSAL = r"not (currently )?support|n't support|unsupported|not ?implemented|could not run"
_FALLBACK = r"operator '(?P<op>[\w:.]+)'?[^\n]*fall(ing)? back to (run on the )?CPU"
# As torch's own messages have them. `Float` and `Long` also stand in many that refuse nothing.
_TORCH_WORDS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in DTYPES},
    **{f"'{word}'": dtypes_meant(word) for word in ("Float", "Int", "Long", "Short")},
    **dict.fromkeys(("Double", "double"), ("float64",)),
    **dict.fromkeys(("Half", "half"), ("float16",)),
    **dict.fromkeys(("Complex", "complex"), COMPLEX),
    "BFloat16": ("bfloat16",),
    "'Bool'": ("bool",),
    "'Byte'": ("uint8",),
    "'Char'": ("int8",),
    "ComplexHalf": ("complex32",),
    "ComplexFloat": ("complex64",),
    "ComplexDouble": ("complex128",),
}


@dataclass(frozen=True)
class VendorWording:
    refusals: tuple[str, ...] = ()  # regular expressions, beside those of torch's own errors
    fallbacks: tuple[str, ...] = (_FALLBACK,)  # regular expressions with a group named `op`
    kernel_prefixes: tuple[str, ...] = ()  # before an op's name in a message, as `aclnn`
    dtypes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by the vendor's word

    @cached_property
    def _dtypes_meant(self) -> dict[str, tuple[str, ...]]:
        return _TORCH_WORDS | self.dtypes

    @cached_property
    def _dtype_word(self) -> str:
        words = sorted(self._dtypes_meant, key=len, reverse=True)
        return rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)"

    def first_dtypes(self, message: str) -> tuple[str, ...]:
        """Those that the first word for a dtype means. A refusal may go on to list others."""
        word = re.search(self._dtype_word, message)
        return self._dtypes_meant[word[0]] if word else ()

    def for_worker(self) -> Wording:
        refusals = [_REFUSAL, *self.refusals]
        return Wording(refusals, self.fallbacks, self._dtype_word, self._dtypes_meant)


def _patterns(table: Table, key: str) -> tuple[str, ...]:
    for pattern in table.names(key):
        try:
            groups = re.compile(pattern).groupindex
        except re.error as error:
            raise table.error(f"{pattern!r} is no regular expression: {error}.", key) from error
        if key == "fallbacks" and "op" not in groups:
            raise table.error(f"{pattern!r} must mark the op's name, as (?P<op>[\\w:.]+).", key)
    return table.names(key)


def read_dtypes(table: Table, key: str) -> tuple[str, ...]:
    found: list[str] = []
    for name in table.names(key):
        if not (meant := dtypes_meant(name)):
            raise table.error(no_such_dtype(name), key, name)
        found += meant
    return tuple(dict.fromkeys(found))


def read_wording(table: Table) -> VendorWording:
    words = table.allow("refusals", "fallbacks", "kernel_prefixes", "dtypes").table("dtypes")
    return VendorWording(
        refusals=_patterns(table, "refusals"),
        fallbacks=_patterns(table, "fallbacks") or (_FALLBACK,),
        kernel_prefixes=table.names("kernel_prefixes"),
        dtypes={word.strip(): read_dtypes(words, word) for word in words.values if word.strip()},
    )
