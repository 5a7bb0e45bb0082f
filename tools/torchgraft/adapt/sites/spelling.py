"""Reads the spelling of a move, which may be a vendor's own, such as `npu` or `.npu()`."""

import keyword
import re

from torchgraft.errors import TorchgraftError

NEUTRAL = "neutral"
_SPELLING = re.compile(r"[a-z][a-z0-9_]*|\.[a-z][a-z0-9_]*\(\)")


def device_of(spelling: str) -> str:
    """Returns the device type that a spelling names. The neutral one names none."""
    return "" if spelling == NEUTRAL else spelling.strip(".()")


def is_method(spelling: str) -> bool:
    return spelling.startswith(".")


def checked_spelling(spelling: str) -> str:
    device = device_of(spelling)
    if not _SPELLING.fullmatch(spelling) or keyword.iskeyword(device) or device in ("cpu", "to"):
        raise TorchgraftError(
            f"{spelling!r} is no spelling of a move. Give an accelerator's type such as npu, "
            f"its method such as '.npu()', or {NEUTRAL}."
        )
    return spelling
