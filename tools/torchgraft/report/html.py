"""Renders results as one HTML page that needs no other file."""

import base64
import hashlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from torchgraft.report.areas import areas
from torchgraft.report.causes import causes
from torchgraft.report.history.wording import sections
from torchgraft.report.results import FAILURES, Outcome, Result, Run
from torchgraft.report.summary import (
    ROOT_CAUSES_TITLE,
    attention_lists,
    count_rows,
    failures_title,
    notices,
    root_cause_line,
    setting_line,
)

HTML_NAME = "report.html"
_PAGE = Path(__file__).parent / "page"
# What the page filters and charts by: an outcome, or a part of one that is counted apart.
_KINDS = (
    Outcome.PASSED,
    "passed without device",
    *FAILURES,
    "simulator limit",
    Outcome.XFAILED,
    Outcome.XPASSED,
    Outcome.SKIPPED,
)


def _kind(test: Result) -> str:
    if test.outcome == Outcome.PASSED and test.used_device is False:
        return "passed without device"
    return "simulator limit" if test.simulator_limit and test.outcome in FAILURES else test.outcome


def _message(test: Result) -> str:
    why = f"Limit {test.limit}" if test.limit else "Expected"
    lines = [
        test.expected and f"{why}: {test.expected}",
        test.message,
        f"Fell back to the CPU: {', '.join(test.fell_back)}" if test.fell_back else "",
    ]
    return "\n".join(filter(None, lines))


def in_script(value: object) -> str:
    # With no "<", no text can end the script element.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _data(run: Run) -> Iterator[str]:
    """Yields the page's JSON: a row for each test, and tables of the files and texts that repeat."""
    found = causes(run)
    cause_of = {test.id: number for number, cause in enumerate(found) for test in cause.tests}
    files: dict[str, int] = {}
    texts = {"": 0}
    yield '{"rows":['
    for number, test in enumerate(run.tests):
        row = (
            files.setdefault(test.path, len(files)),
            test.id.removeprefix(test.path),
            _KINDS.index(_kind(test)),
            round(test.seconds, 3),
            texts.setdefault(_message(test), len(texts)),
            texts.setdefault(test.details, len(texts)),
            cause_of.get(test.id, -1),
        )
        yield ("," if number else "") + in_script(row)
    yield '],"texts":['
    yield from (("," if number else "") + in_script(text) for text, number in texts.items())
    rest = {
        "files": list(files),
        "kinds": _KINDS,
        "causes": [(cause.category, cause.summary, len(cause.tests)) for cause in found],
        "command": shlex.join(run.setting.command or ("torchgraft", "run")),
    }
    yield "]," + in_script(rest)[1:]


def filled_page(name: str, **values: object) -> Iterator[str]:
    """Returns the page of that name in `page/`, with its style and its script inside it."""
    environment = Environment(
        loader=FileSystemLoader(_PAGE), autoescape=True, undefined=StrictUndefined
    )
    script, *styles = (
        (_PAGE / file).read_text(encoding="utf-8")
        for file in (f"{name}.js", "common.css", f"{name}.css")
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(f"{name}.html").generate(
        style="".join(styles), script=script, script_hash=script_hash, **values
    )


def html_pieces(run: Run) -> Iterator[str]:
    return filled_page(
        "report",
        setting=setting_line(run.setting),
        notices=notices(run),
        counts=count_rows(run),
        root_causes_title=ROOT_CAUSES_TITLE,
        root_causes=[(root_cause_line(each), each) for each in run.triage.causes]
        if run.triage
        else [],
        night=sections(run.night),
        trend=run.night.trend if run.night and run.night.earlier else [],
        areas=areas(run),
        failures_title=failures_title(run),
        attention=attention_lists(run),
        data=_data(run),
    )
