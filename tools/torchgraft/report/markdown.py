"""Results as Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterator, Sequence, Sized

from torchgraft.report.account import Account
from torchgraft.report.causes import first_line
from torchgraft.report.compare import Comparison
from torchgraft.report.history.wording import sections
from torchgraft.report.results import Run
from torchgraft.report.summary import (
    ROOT_CAUSES_TITLE,
    attention_lists,
    cause_lists,
    change_lists,
    comparison_line,
    count_rows,
    notices,
    root_cause_line,
    setting_line,
    share_line,
    skip_line,
    skip_lists,
)
from torchgraft.report.triage import Triage

# Forges refuse long comments; the HTML page has everything.
_SHOWN = 30
_LONGEST_SCRIPT = 2000
# All but tab and line feed. Also those that turn the direction of text, and halves of characters.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Escapes control characters, which would steer a terminal or make the file binary."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def code(text: str) -> str:
    """Returns the text as a code span that nothing in it can end."""
    text = visible(" ".join(text.split()))
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`" if text else ""


def plain(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|#&~]", r"\\\g<0>", visible(" ".join(text.split())))
    return escaped.replace("@", "@\N{ZERO WIDTH SPACE}")


def bullets(items: Sequence[str], shown: int = _SHOWN) -> Iterator[str]:
    yield from (f"- {item}" for item in items[:shown])
    if len(items) > shown:
        yield f"- and {len(items) - shown:,} more"
    yield ""


def fenced(text: str, language: str = "") -> Iterator[str]:
    """Yields the text as a code block that nothing in it can end."""
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    yield from (fence + language, *visible(text).rstrip().split("\n"), fence, "")


def _more_causes(causes: Sized) -> tuple[str, ...]:
    return (f"And {len(causes) - _SHOWN:,} more causes.", "") if len(causes) > _SHOWN else ()


def _root_causes(triage: Triage | None) -> Iterator[str]:
    if not triage or not triage.causes:
        return
    yield from (f"## {ROOT_CAUSES_TITLE}", "")
    for cause in triage.causes[:_SHOWN]:
        yield from (f"### {plain(root_cause_line(cause))}", "")
        yield from bullets([code(test) for test in cause.tests], 5)
        if cause.reproduction and len(cause.reproduction.script) <= _LONGEST_SCRIPT:
            yield from fenced(cause.reproduction.script, "python")
        elif cause.repro:
            yield from (f"Script: {code(str(cause.repro))}", "")
    yield from _more_causes(triage.causes)


def _night(run: Run) -> Iterator[str]:
    for section in sections(run.night):
        yield from (f"## {plain(section.title)}", "")
        for line, tests in section.groups[:_SHOWN]:
            yield from (f"### {plain(line)}", "") if line else ()
            yield from bullets([code(test) for test in tests], 5)
        yield from _more_causes(section.groups)


def _skips(account: Account) -> Iterator[str]:
    for title, groups in skip_lists(account):
        items = [f"{code(skip_line(group))} {_with_code(group.lift)}" for group in groups]
        yield from (f"## {title}", "", *bullets(items))


def _with_code(text: str) -> str:
    """Keeps the code spans of our own sentence, in which a file's name may hold anything."""
    pieces = text.split("`")
    return (
        " ".join((code if n % 2 else plain)(each) for n, each in enumerate(pieces))
        .replace("` .", "`.")
        .strip()
    )


def run_markdown(run: Run) -> Iterator[str]:
    account = Account(run)
    yield from ("# Test results", "", f"**{plain(share_line(run, account))}**", "")
    yield from (f"{plain(setting_line(run.setting))}.", "")
    for notice in notices(run, account):
        yield from (f"**{plain(notice)}**", "")
    yield from ("| outcome | tests | of them, upstream runs on CUDA |", "|---|--:|--:|")
    for kind, count, on_cuda in count_rows(account):
        yield f"| {kind.label} | {count:,} | {on_cuda:,} |"
    yield from (f"| all | {len(account.entries):,} | {account.share.tests:,} |", "")
    yield from _night(run)
    yield from _root_causes(run.triage)
    for title, group in cause_lists(run):
        yield from (f"## {title}", "")
        for cause in group[:_SHOWN]:
            yield f"### {len(cause.tests):,} x {plain(cause.category)}: {code(cause.summary)}"
            yield from ("", f"Reproduce: {code(cause.command)}", "")
            yield from bullets([code(test.id) for test in cause.tests], 5)
        yield from _more_causes(group)
    yield from _skips(account)
    for title, items in attention_lists(run, account):
        yield from (f"## {title}", "", *bullets([code(item) for item in items]))


def comparison_markdown(comparison: Comparison) -> Iterator[str]:
    lists = change_lists(comparison)
    yield from ("# What changed", "", f"**{comparison_line(comparison)}**", "")
    yield from ("| change | tests |", "|---|--:|")
    yield from (f"| {title} | {len(changes):,} |" for title, changes in lists)
    yield ""
    for title, changes in lists:
        if changes:
            items = [f"{code(c.id)} {code(first_line(c.message))}".rstrip() for c in changes]
            yield from (f"## {title}", "", *bullets(items))
