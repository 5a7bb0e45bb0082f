"""Tells whether two lines of code differ only in how they name a device."""

import ast
import re
from contextlib import suppress
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import lru_cache

from torchgraft.backends.torch_names import PLUGIN_DEVICE_TYPES
from torchgraft.backends.vocabulary import Vocabulary, any_of
from torchgraft.patching.merging.tokens import code_tokens
from torchgraft.source.guards import required_condition
from torchgraft.source.parsing import UnreadableSource, parse
from torchgraft.source.syntax import last_name

_DEVICE = "ANYDEVICE"
_WORD = re.compile(r"\w+|\S")


class Difference(Enum):
    LAYOUT = auto()  # spaces, quotes or comments
    NAME = auto()  # it names the vendor's device where CUDA was named
    MOVE = auto()  # it puts something on the vendor's device, and may name it for CUDA too
    OTHER = auto()


def decoded(code: bytes) -> str:
    return code.decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def statement_of(code: bytes) -> ast.stmt | None:
    """Parses a logical line. A decorator gives its expression, and a header its empty block."""
    for source in (code.removeprefix(b"@"), code + b"\n pass"):
        with suppress(UnreadableSource):
            if len(body := parse(source).body) == 1:
                return body[0]
    return None


@lru_cache(maxsize=4096)
def meaning(code: bytes) -> str:
    """Returns a text that is equal for two logical lines if only their layout differs."""
    node = statement_of(code)
    with suppress(RecursionError):
        if node:
            return "@" * code.startswith(b"@") + ast.dump(node)
    return decoded(b" ".join(code_tokens(code)))


def bare(code: bytes) -> str:
    """Returns the code without its comments."""
    return decoded(b" ".join(code_tokens(code)))


class Spelling:
    """The ways in which code names CUDA, and the devices that tests are adapted to."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        types, devices = any_of(vocabulary.target_types), vocabulary.accelerators.values()
        others = any_of([*PLUGIN_DEVICE_TYPES, *vocabulary.collectives[1:]])
        self._vendor_word = re.compile(f"{vocabulary.target_word.pattern}|(?i:{others})")
        self._any_word = re.compile(
            f"{self._vendor_word.pattern}|(?i:{vocabulary.cuda_word.pattern})"
        )
        self._package = re.compile(rf"\b{any_of(vocabulary.vendor_packages)}\b(?=\.{types}\b|$)")
        flags = (flag for each in devices for flag, count in each.gate_flags.items() if count == 1)
        calls = (f"{call}()" for each in devices for call in each.availability_calls)
        self._is_there = re.compile(rf"\b{any_of([*flags, *calls])}(?!\w)")
        name = f"(?:{types}|{_DEVICE})"
        device = rf"""(?:["']{name}(?::0)?["']|torch\.device\(["']{name}(?::0)?["']\))"""
        argument = rf"device\s*=\s*{device}"
        self._move = re.compile(
            rf"\.{name}\(\s*\)|\.to\(\s*(?:{argument}|{device})\s*\)|,\s*{argument}|{argument}\s*,?"
        )

    def neutral(self, text: str) -> str:
        """Returns the text with one word in the place of every device's name."""
        text = self._is_there.sub(f"{_DEVICE}_is_there", self._package.sub("torch", text))
        return self._any_word.sub(_DEVICE, text)

    def shape(self, code: bytes) -> bytes:
        """Returns the code with neutral names, and without its moves to a device."""
        return _encoded(self._move.sub("", self.neutral(decoded(code))))

    def cuda_words(self, text: str) -> int:
        return len(self._vocabulary.cuda_word.findall(text))

    def vendor_words(self, text: str) -> int:
        return len(self._vendor_word.findall(text))

    def _moves(self, code: bytes) -> int:
        return len(self._move.findall(self.neutral(decoded(code))))

    def difference(self, old: bytes, new: bytes) -> Difference:
        if meaning(old) == meaning(new):
            return Difference.LAYOUT
        more_moves = self._moves(new) - self._moves(old)
        if more_moves < 0 or self.vendor_words(bare(new)) <= self.vendor_words(bare(old)):
            return Difference.OTHER
        if more_moves:
            is_alike = meaning(self.shape(old)) == meaning(self.shape(new))
            return Difference.MOVE if is_alike else Difference.OTHER
        before, after = (meaning(_encoded(self.neutral(decoded(each)))) for each in (old, new))
        return Difference.NAME if before == after else Difference.OTHER

    def only_moves(self, code: bytes) -> bool:
        """Tells whether a statement is no more than `model.npu()`, or `x = x.npu()`."""
        rest = bare(_encoded(self._move.sub("", decoded(code))))
        return rest != bare(code) and bool(re.fullmatch(r"([\w. ]+?)(?: = \1)?", rest))

    def with_old_names(self, old: bytes, new: bytes, *, moves_too: bool) -> bytes:
        """Takes back the part of an edit that names the vendor's device, and keeps the rest."""
        text = decoded(new)
        if moves_too and not self._moves(old):
            text = self._move.sub("", text)
        before, after = _WORD.findall(decoded(old)), list(_WORD.finditer(text))
        mine = [self.neutral(word[0]) for word in after]
        matcher = SequenceMatcher(None, list(map(self.neutral, before)), mine, autojunk=False)
        for first, second, size in reversed(matcher.get_matching_blocks()):
            for step in reversed(range(size)):
                word = after[second + step]
                text = text[: word.start()] + before[first + step] + text[word.end() :]
        return _encoded(text)

    def is_gate(self, code: bytes) -> bool:
        """Tells whether a line is a decorator that skips without CUDA."""
        node = statement_of(code)
        if not (code.startswith(b"@") and isinstance(node, ast.Expr)):
            return False
        if condition := required_condition(node.value):
            return self.asks_for_cuda(condition)
        name = last_name(node.value)
        return self._vocabulary.decorator_needs_cuda(name)

    def asks_for_cuda(self, condition: ast.expr) -> bool:
        """Tells whether a condition holds with CUDA, and has only flags beside that."""
        text = ast.unparse(condition)
        if isinstance(condition, ast.BoolOp):
            flags = [each for each in condition.values if isinstance(each, ast.Name)]
            asking = [each for each in condition.values if self.asks_for_cuda(each)]
            return bool(asking) and {*flags, *asking} == {*condition.values}
        is_plain = isinstance(condition, ast.Name | ast.Attribute | ast.Call)
        is_feature = self._vocabulary.is_cuda_feature(last_name(condition))
        return is_plain and bool(self.cuda_words(text) or is_feature)
