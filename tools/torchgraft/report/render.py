"""Renders a report in each of its forms, as pieces of text."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.account import Account
from torchgraft.report.causes import causes
from torchgraft.report.compare import Comparison
from torchgraft.report.disabled_tests import disabled_tests
from torchgraft.report.json_text import json_lines
from torchgraft.report.junit import junit_lines
from torchgraft.report.markdown import comparison_markdown, run_markdown
from torchgraft.report.results import FAILURES, PASSES, Run
from torchgraft.report.skips import skip_groups
from torchgraft.report.terminal import comparison_lines, run_lines
from torchgraft.workspace.atomic import replacing
from torchgraft.workspace.records import plain


def _ended(lines: Iterable[str]) -> Iterator[str]:
    return (line + "\n" for line in lines)


def _relay_counts(run: Run) -> dict[str, int]:
    """Counts tests as the JUnit report does: an expected failure is a skip, and a bad run fails."""
    counts = run.counts()
    passed, failed = (sum(counts[each] for each in kinds) for kinds in (PASSES, FAILURES))
    skipped = len(run.tests) - passed - failed
    failed = failed or int(not run.ok)
    return {
        "passed": passed,
        "failed": failed,
        "skipped": skipped,
        "total": passed + failed + skipped,
    }


def render_run(run: Run, form: str) -> Iterator[str]:
    """Renders a run as text, json, markdown, junit, html, disabled-tests or relay."""
    if form == "html":
        from torchgraft.report.html import html_pieces  # Jinja is slow to import

        return html_pieces(run)
    if form == "json":
        by_message = causes(replace(run, triage=None))
        grouped = ({**vars(c), "tests": [test.id for test in c.tests]} for c in by_message)
        triage = {"triage": run.triage.as_json()} if run.triage else {}
        night = {"night": plain(run.night)} if run.night else {}
        account = Account(run)
        groups = {"causes": grouped, "skips": (each.as_json() for each in skip_groups(account))}
        return json_lines({**account.as_json(), **run.as_json(), **groups, **triage, **night})
    if form == "relay":
        return _ended([json.dumps(_relay_counts(run))])
    if form == "disabled-tests":
        return json_lines(disabled_tests(run))
    return _ended({"text": run_lines, "markdown": run_markdown, "junit": junit_lines}[form](run))


def render_comparison(comparison: Comparison, form: str) -> Iterator[str]:
    if form == "json":
        return json_lines({key: map(asdict, each) for key, each in comparison.lists().items()})
    if form not in ("text", "markdown"):
        raise TorchgraftError(f"A comparison comes as text, json or markdown, not as {form}.")
    return _ended((comparison_lines if form == "text" else comparison_markdown)(comparison))


def write_pieces(path: Path, pieces: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
