"""A limit, and the calls and chips for which it holds."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchgraft.backends.dtypes import Dtypes
from torchgraft.backends.profile import Profile
from torchgraft.errors import did_you_mean
from torchgraft.run.lists.model import with_issue
from torchgraft.target.torchgraft_target.phrases import Phrase, read_trait
from torchgraft.workspace.records import BadItem, FileFormat, Key, Parsed, Word, Words, not_empty
from torchgraft.workspace.releases import spelled, version_of
from torchgraft.workspace.where import Where, briefly

LIMITS_FORMAT = FileFormat("limits")
MEMORY_FORMATS = ("channels_last", "channels_last_3d")
LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
_OP_SPELLINGS = (
    re.compile(r"(?:torch\.ops\.)?aten(?:::|\.)(\w+)(?:\.\w+)?"),
    re.compile(r"torch\.(\w+)"),
    re.compile(r"(\w+)\.(?:default|out|Tensor|Scalar)"),
)


class LimitKind(StrEnum):
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"
    CRASH = "crash"
    FALLBACK = "fallback"
    TOLERANCE = "tolerance"


def allows(versions: str, version: str) -> bool:
    """Returns whether a version is in a range. A nightly counts as the release that it leads to."""
    number = version_of(version)
    return not versions or (number is not None and spelled(number) in SpecifierSet(versions))


def _some(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("is empty. Leave it out to mean any")
    return names


def _op_name(text: str) -> str:
    """Returns `add` for `aten::add`, `aten.add.Tensor` and `torch.add`."""
    return next((found[1] for each in _OP_SPELLINGS if (found := each.fullmatch(text))), text)


def _op_names(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_op_name, _some(texts))))


def _among(known: Collection[str], what: str) -> Parsed:
    def checked(names: tuple[str, ...]) -> tuple[str, ...]:
        words = tuple(name.lower().removeprefix("torch.") for name in _some(names))
        for word in words:
            if word not in known:
                hint = did_you_mean(word[:100], known) or f" Choose from: {', '.join(known)}."
                raise BadItem(f"there is no {what} {briefly(word)}.{hint}", word)
        return words

    return Parsed(Words, checked)


def _versions(text: str) -> str:
    if re.fullmatch(r"\d+(\.\d+)*", text):
        return f"=={text}.*"
    try:
        SpecifierSet(text)
    except InvalidSpecifier as error:
        cause = f'is {briefly(text)}. Write versions as "2.8" or as ">=2.8, <2.10"'
        raise ValueError(cause) from error
    return text


def _traits(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in _some(texts):
        if not read_trait(text):
            known = [f"{text.partition(' ')[0]} {each.value}" for each in Phrase]
            hint = did_you_mean(text[:100], known) or ' Write it as in "self has NaN".'
            raise BadItem(f"there is no trait {briefly(text)}.{hint}", text)
    return texts


def _tolerance(number: float) -> float:
    if not (math.isfinite(number) and number >= 0):
        raise ValueError(f"must be a number from 0 up, not {number:g}")
    return number


_Names = tuple[str, ...]
_Versions = Annotated[str, Parsed(Word, _versions)]  # a range, as pip takes it


@dataclass(frozen=True)
class Limit:
    """Something that a device cannot do. A field that is left empty matches every call."""

    name: Annotated[str, Parsed(Word, not_empty)]
    kind: LimitKind
    reason: Annotated[str, Parsed(Word, not_empty)]
    issue: Word = ""
    ops: Annotated[_Names, Key("op"), Parsed(Words, _op_names)] = ()  # no namespace or overload
    dtypes: Annotated[_Names, Key("dtype"), Parsed(Dtypes, _some)] = ()
    rank_above: int | None = None
    contiguous: bool | None = None
    memory_formats: Annotated[
        _Names, Key("memory_format"), _among(MEMORY_FORMATS, "memory_format")
    ] = ()
    layouts: Annotated[_Names, Key("layout"), _among(LAYOUTS, "layout")] = ()
    when: Annotated[_Names, Parsed(Words, _traits)] = ()  # a call has all these traits
    rtol: Annotated[float, Parsed(float, _tolerance)] = 0.0
    atol: Annotated[float, Parsed(float, _tolerance)] = 0.0
    chips: Annotated[_Names, Key("chip"), Parsed(Words, _some)] = ()
    torch: _Versions = ""
    vendor: _Versions = ""  # of the vendor's package
    guess: bool = False  # no run has confirmed it
    where: Where = field(default=Where(""), compare=False, repr=False)

    @property
    def full_reason(self) -> str:
        return with_issue(self.reason, self.issue)

    @property
    def inputs(self) -> tuple[object, ...]:
        """What it says of a call's inputs, beyond their dtype."""
        return self.rank_above, self.contiguous, self.memory_formats, self.layouts, self.when

    @property
    def constrains_inputs(self) -> bool:
        return self.inputs != (None, None, (), (), ())

    def names(self, op: str | None, dtype: str) -> bool:
        """Returns whether the limit covers that op in that dtype, at least for some inputs."""
        return (not self.ops or op in self.ops) and (not self.dtypes or dtype in self.dtypes)

    def holds_on(self, profile: Profile, device_name: str, torch: str, vendor: str) -> bool:
        """Returns whether the limit holds there. `vendor` is the package's name and its version."""
        here = {name.lower() for name in profile.chip_names(device_name)}
        is_this_chip = not self.chips or any(chip.lower() in here for chip in self.chips)
        vendor_version = vendor.partition(" ")[2]
        return is_this_chip and allows(self.torch, torch) and allows(self.vendor, vendor_version)

    def as_toml(self) -> dict[str, Any]:
        def short(names: Collection[str]) -> str | list[str]:
            return next(iter(names)) if len(names) == 1 else list(names)

        entry = {
            "name": self.name,
            "kind": self.kind.value,
            "op": short(self.ops),
            "dtype": short(self.dtypes),
            "rank_above": self.rank_above,
            "contiguous": self.contiguous,
            "memory_format": short(self.memory_formats),
            "layout": short(self.layouts),
            "when": short(self.when),
            "reason": self.reason,
            "issue": self.issue,
            "guess": self.guess or None,
        }
        return {key: value for key, value in entry.items() if value not in (None, "", [])}
