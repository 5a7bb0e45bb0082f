"""Makes one outcome of all that pytest reports of a test."""

import opcode
import re
import traceback
from typing import Any

from ..errors import with_reasons
from ..messages import IN_TEAR_DOWN, Report

_RAISE = opcode.opmap["RAISE_VARARGS"]
_FRAMEWORK_FRAME = re.compile(
    r'(?m)^ *File "[^"]*/(?:_pytest|pluggy|unittest|torchgraft_target)/[^"]*".*\n(?: {4}.*\n)*'
    r'|^ *File "<frozen importlib.*\n'
)
_OF_A_RANK = re.compile(
    r"RuntimeError: (Process|Thread) \d+ exited with (error code \d+ and )?exception"
)
_INNER_ERROR = re.compile(r"(?m)^ +\S.*\n(\w[\w.]*(?:Error|Exception)\b.*(?:\n.+)*)")


def without_framework(stack: str) -> str:
    return _FRAMEWORK_FRAME.sub("", stack)


def _comes_from_native_code(error: Exception) -> bool:
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    # `assertRaises` takes the traceback away.
    return not frame or frame.tb_frame.f_code.co_code[frame.tb_lasti] != _RAISE


def _cause(error: Exception) -> BaseException | None:
    # An error that was being handled is the cause only if this one quotes it.
    quoted = str(error.__context__ or "").strip().partition("\n")[0][:60]
    is_quoted = quoted and any(each in str(error) for each in (quoted, repr(quoted)[1:-1]))
    return error.__cause__ or (error.__context__ if is_quoted else None)


def errors_behind(failure: BaseException | None) -> str:
    """Returns the texts of a failure's causes and its own, as far as an op may have raised them."""
    texts = []
    for _ in range(20):  # a chain may be a loop
        if not isinstance(failure, Exception):
            break
        if _comes_from_native_code(failure):
            texts.append("".join(traceback.format_exception_only(failure)))
        failure = _cause(failure)
    return "".join(reversed(texts))


def hides_a_failed_check(failure: BaseException | None) -> bool:
    """Returns whether it was raised while a failed assertion was on its way out, as in `finally`."""
    for _ in range(20):
        if not isinstance(failure, Exception):
            break
        if not (cause := _cause(failure)):
            return isinstance(failure.__context__, AssertionError)
        failure = cause
    return False


def _is_subtest(report: Any) -> bool:
    return hasattr(report, "context")


def _message(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).removeprefix("Skipped: ")
    if problem := getattr(report.longrepr, "errorstring", ""):  # pytest could not look up a fixture
        return f"FixtureLookupError: {problem.splitlines()[0]}"
    crash = getattr(report.longrepr, "reprcrash", None)
    message = with_reasons(str(crash.message if crash else report.longrepr or ""))
    if message.startswith("assert "):  # pytest leaves out the error's name there
        return f"AssertionError: {message}"
    # Upstream wraps the error of a rank in a long traceback, under words that all ranks share.
    if _OF_A_RANK.match(message) and (errors := _INNER_ERROR.findall(message)):
        return str(errors[0])
    return message


def outcome_of(reports: list[Any]) -> Report:
    # pytest reports a test as passed although its subtests fail.
    if failures := [report for report in reports if report.failed]:
        first = next((report for report in failures if report.when == "call"), failures[0])
        details = without_framework(str(first.longrepr))
        if _is_subtest(first):
            details = f"In subtest {first.head_line}:\n{details}"
        elif first.when == "teardown":
            details = f"{IN_TEAR_DOWN}\n{details}"
        return Report("failed" if first.when == "call" else "error", _message(first), details)
    for report in reports:
        if _is_subtest(report):
            continue
        if hasattr(report, "wasxfail"):
            outcome = "xfailed" if report.skipped else "xpassed"
            return Report(outcome, report.wasxfail or "the test is marked so")
        if report.skipped:
            return Report("skipped", _message(report))
    if not any(report.when == "call" for report in reports):
        return Report("error", "pytest did not run the test")
    return Report("passed")
