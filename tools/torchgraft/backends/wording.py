"""How a backend words its refusals and its fallbacks: `[wording]` in its profile."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from torchgraft.backends.dtypes import COMPLEX, DTYPES, Dtypes, dtypes_meant
from torchgraft.errors import TorchgraftError
from torchgraft.workspace.records import Parsed, Word, Words

_REFUSAL = r"(not|\bno|n't)( \w+){0,2} support|unsupport|not ?implemented|could not run"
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


def _patterns(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        try:
            re.compile(text)
        except re.error as error:
            raise TorchgraftError(f"{text!r} is no regular expression: {error}.") from error
    return texts


def _fallback_patterns(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in _patterns(texts):
        if "op" not in re.compile(text).groupindex:
            raise TorchgraftError(f"{text!r} must mark the op's name, as (?P<op>[\\w:.]+).")
    return texts or (_FALLBACK,)


def _without_blank_word(dtypes: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    return {word: meant for word, meant in dtypes.items() if word}


@dataclass(frozen=True)
class VendorWording:
    # Regular expressions, beside those of torch's own errors.
    refusals: Annotated[tuple[str, ...], Parsed(Words, _patterns)] = ()
    # Regular expressions with a group named `op`.
    fallbacks: Annotated[tuple[str, ...], Parsed(Words, _fallback_patterns)] = (_FALLBACK,)
    kernel_prefixes: Words = ()  # before an op's name in a message, as `aclnn`
    # By the vendor's word.
    dtypes: Annotated[
        dict[str, tuple[str, ...]], Parsed(dict[Word, Dtypes], _without_blank_word)
    ] = field(default_factory=dict)

    @cached_property
    def dtypes_by_word(self) -> dict[str, tuple[str, ...]]:
        return _TORCH_WORDS | self.dtypes

    @cached_property
    def dtype_word(self) -> str:
        words = sorted(self.dtypes_by_word, key=len, reverse=True)
        return rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)"

    def first_dtypes(self, message: str) -> tuple[str, ...]:
        """Returns the dtypes that a message names first. A refusal may go on to list others."""
        word = re.search(self.dtype_word, message)
        return self.dtypes_by_word[word[0]] if word else ()

    @property
    def refusal_patterns(self) -> tuple[str, ...]:
        return _REFUSAL, *self.refusals
