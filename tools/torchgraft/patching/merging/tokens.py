"""Merges within lines, token by token, and knows an edit that only respells a device."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from itertools import pairwise

from torchgraft.backends.torch_names import CUDA_SYNONYMS, PLUGIN_DEVICE_TYPES
from torchgraft.backends.vocabulary import Vocabulary, any_of

_TOKEN = re.compile(
    rb"""#[^\r\n]*|[A-Za-z]{0,2}(?:\"\"\".*?\"\"\"|'''.*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
    rb"|[\w\x80-\xff]+|[^\s\\]",
    re.DOTALL,
)
_NEUTRAL = re.compile(r"(?i)device|accelerator|backend")
# The matcher's time grows with the square of this.
_MOST_TOKENS = 4000
_CONTEXT = 2


@dataclass(frozen=True, slots=True)
class _Token:
    start: int
    end: int
    text: bytes


def _is_last_comma(text: bytes, following: bytes) -> bool:
    return text == b"," and following in (b")", b"]", b"}")


def _tokens(text: bytes) -> list[_Token]:
    """Splits code into tokens, without what a formatter changes: spaces, quotes and a last comma."""
    found = [_Token(m.start(), m.end(), m[0].replace(b"'", b'"')) for m in _TOKEN.finditer(text)]
    pairs = zip(found, [*(token.text for token in found[1:]), b""], strict=False)
    return [token for token, following in pairs if not _is_last_comma(token.text, following)]


def code_tokens(text: bytes) -> list[bytes]:
    """Returns the texts of `_tokens`, without comments. With no positions, this is several times faster."""
    found = _TOKEN.findall(text)
    return [
        each.replace(b"'", b'"')
        for each, following in pairwise([*found, b""])
        if not (each.startswith(b"#") or _is_last_comma(each, following))
    ]


def comments(text: bytes) -> list[bytes]:
    found = _TOKEN.findall(text) if b"#" in text else []
    return [each.replace(b"'", b'"').rstrip() for each in found if each.startswith(b"#")]


@cache
def _device_word(vocabulary: Vocabulary) -> re.Pattern[bytes]:
    """Matches the name of any device. Its group is the package in `torch_npu.npu`, which means `torch`."""
    targets = any_of(vocabulary.target_types)
    package = rf"({any_of(vocabulary.vendor_packages)})(?=\.{targets})"
    others = any_of([*CUDA_SYNONYMS, *PLUGIN_DEVICE_TYPES, *vocabulary.collectives])
    return re.compile(rf"(?i){package}|(?<![a-z]){targets}|{others}".encode())


def _without_devices(text: bytes, vocabulary: Vocabulary) -> list[bytes]:
    return code_tokens(
        _device_word(vocabulary).sub(lambda word: b"torch" if word[1] else b"?", text)
    )


def only_respells_device(base: bytes, edited: bytes, vocabulary: Vocabulary) -> bool:
    """Tells whether an edit only renames a device, as from `.cuda()` to `.npu()`."""
    same = _without_devices(base, vocabulary) == _without_devices(edited, vocabulary)
    return same and code_tokens(base) != code_tokens(edited) and comments(base) == comments(edited)


def became_neutral(base: bytes, target: bytes, vocabulary: Vocabulary) -> bool:
    """Tells whether the code named CUDA, and now asks for the device instead."""
    cuda_word = vocabulary.cuda_word
    old, new = (b" ".join(code_tokens(text)).decode(errors="replace") for text in (base, target))
    return bool(cuda_word.search(old) and not cuda_word.search(new) and _NEUTRAL.search(new))


def merge_tokens(
    base: bytes, edited: bytes, target: bytes, context: int = _CONTEXT
) -> bytes | None:
    """Makes each change within a line where the target has the same tokens around it, if it can."""
    old, mine, new = _tokens(base), _tokens(edited), _tokens(target)
    if max(len(old), len(mine), len(new)) > _MOST_TOKENS or not (old and mine and new):
        return None
    words = [[token.text for token in side] for side in (old, mine, new)]
    kept = SequenceMatcher(None, words[0], words[2], autojunk=False).get_matching_blocks()
    edits = SequenceMatcher(None, words[0], words[1], autojunk=False).get_opcodes()
    changes = [each for each in edits if each[0] != "equal"]
    pieces, done = [], 0
    for _, first, last, start, end in changes:
        low, high = max(0, first - context), min(len(old), last + context)
        block = next((b for b in kept if b.a <= low and high <= b.a + b.size), None)
        if not block or first == 0:
            return None
        shift = block.b - block.a
        if last == len(old) and last + shift != len(new):
            return None
        # From the end of the token before, so that the edit brings its own spacing.
        text = edited[mine[start - 1].end : mine[end - 1].end]
        begin, finish = new[first + shift - 1].end, new[last + shift - 1].end
        gap = target[begin : new[first + shift].start] if last > first and end > start else None
        if gap is not None and b"\n" in gap + text:
            text = gap + edited[mine[start].start : mine[end - 1].end]
        if b"\n" in text.removeprefix(gap or b"") or b"#" in text or begin < done:
            return None
        spans_lines = b"\n" in base[old[first - 1].end : old[last - 1].end].lstrip()
        if spans_lines or (gap is None and b"\n" in target[begin:finish]):
            return None
        pieces += [target[done:begin], text]
        done = finish
    return b"".join([*pieces, target[done:]]) if changes else None
