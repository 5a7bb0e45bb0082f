"""Shortens and compares the texts of errors, and has the error for a device that has failed."""

import re

_FIGURES = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z\d])-?\d+")

# An NPU's error begins with a place in torch_npu and a bare code. Its reason is on a later line,
# in a record of the runtime's log, among a process id and times that differ in each call.
_NOISE = re.compile(
    r"(?<![\w()~])[\w()~]+:[\w./-]+:\d+ (?:NPU|OPS) function error: "
    r"|The Inner error is reported as above\. The process exits for this inner error, and "
    r"|(?:\[PID: ?\d+\] )?\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d\.\d{3}\.\d{3} "
)
_BARE_ENDING = r"(error code is \d+|operator name is \w+|detail:\w+: Inner Error)[.!]?"
_LOG_RECORD = r"(?:\w+\()?E[A-Z\d]\d{4}(?!\d|: Inner Error).*"
_MEANING_OF_CODE = r"\[Error\]: .*"
_REASONS_BELOW = [
    re.compile(rf"{_BARE_ENDING}(?=\n(?:.*\n){{0,8}}?({reason}))")
    for reason in (_LOG_RECORD, _MEANING_OF_CODE)
]


class DeviceFailed(Exception):
    """The device failed its probe, so nothing more that this process sees of it counts."""


def with_reasons(text: str) -> str:
    """Returns the text with the reason for each of its errors on that error's first line."""
    text = _NOISE.sub("", text)
    for reason_below in _REASONS_BELOW:
        text = reason_below.sub(r"\1: \2", text)
    return text


def error_line(error: object) -> str:
    return with_reasons(str(error)).strip().partition("\n")[0][:500]


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error_line(error)}"


def quotes(text: str, error: object) -> bool:
    """Returns whether the text has the error's first line. Figures may differ between calls."""
    line = _FIGURES.sub("N", error_line(error)[:200])
    return bool(line) and line in _FIGURES.sub("N", with_reasons(text))


def same_words(error: object, other: object) -> bool:
    return quotes(str(error), other) and quotes(str(other), error)
