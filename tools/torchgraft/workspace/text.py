"""Reads text files as people save them."""

import codecs
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.limits import LARGEST_JSON, size_problem

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, largest: int = LARGEST_JSON) -> str:
    """Reads a file with plain line ends. An encoding that it does not declare is not guessed."""
    try:
        if problem := size_problem(path, largest):
            raise TorchgraftError(f"{path}: {problem}.")
        data = path.read_bytes()
    except OSError as error:
        raise TorchgraftError(f"{path}: cannot be read: {error.strerror}.") from error
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TorchgraftError(f"{path}: line {line} is not UTF-8. Save it as UTF-8.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise TorchgraftError(
            f"{path}: line {line} holds NUL bytes, so it is not UTF-8. Save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")
