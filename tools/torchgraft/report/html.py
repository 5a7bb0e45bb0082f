"""Renders results as one HTML page that needs no other file."""

import base64
import hashlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from torchgraft.ids import file_of
from torchgraft.report.account import Account, Entry, Kind, folder_of
from torchgraft.report.causes import causes
from torchgraft.report.history.wording import sections
from torchgraft.report.results import Run
from torchgraft.report.skips import skip_groups
from torchgraft.report.summary import (
    ROOT_CAUSES_TITLE,
    attention_lists,
    count_rows,
    failures_title,
    notices,
    root_cause_line,
    setting_line,
    share_line,
)

HTML_NAME = "report.html"
_PAGE = Path(__file__).parent / "page"
_ROWS_AT_A_TIME = 1000
_KINDS = list(Kind)
_ORDER = ("failed", "not_collected", "skipped", "excused", "passed_on_device", "cpu_only")


def _message(entry: Entry) -> str:
    if not (test := entry.result) or entry.kind == Kind.NOT_COLLECTED:
        return entry.reason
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


def _data(run: Run, account: Account) -> Iterator[str]:
    """Yields the page's JSON: a row for each test, and tables of the files and texts that repeat."""
    failures, skips = causes(run), skip_groups(account)
    cause_of = {test.id: number for number, cause in enumerate(failures) for test in cause.tests}
    skip_of = {test.id: number for number, group in enumerate(skips) for test in group.tests}
    files: dict[str, int] = {}
    texts = {"": 0}

    def row(entry: Entry) -> tuple[object, ...]:
        path, test = file_of(entry.id), entry.result
        return (
            files.setdefault(path, len(files)),
            entry.id.removeprefix(path),
            _KINDS.index(entry.kind),
            int(bool(entry.on_cuda)),
            round(test.seconds, 3) if test and test.id == entry.id else 0,
            texts.setdefault(_message(entry), len(texts)),
            texts.setdefault(test.details if test else "", len(texts)),
            cause_of.get(test.id, -1) if test else -1,
            skip_of.get(entry.id, -1),
        )

    ordered = sorted(account.entries, key=lambda entry: _ORDER.index(entry.kind.part))
    yield '{"rows":['
    for start in range(0, len(ordered), _ROWS_AT_A_TIME):
        rows = in_script(list(map(row, ordered[start : start + _ROWS_AT_A_TIME])))
        yield ("," if start else "") + rows[1:-1]
    yield '],"texts":['
    yield from (("," if number else "") + in_script(text) for text, number in texts.items())
    rest = {
        "files": list(files),
        "folders": list(map(folder_of, files)),
        "shares": {name: (s.passed, s.tests, str(s)) for name, s in account.by_folder().items()},
        "kinds": [(kind.name.lower(), kind.label) for kind in _KINDS],
        "causes": [f"[{cause.category}] {cause.summary}" for cause in failures],
        "skips": [(each.kind.name.lower(), each.reason, each.lift, each.on_cuda) for each in skips],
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
    account = Account(run)
    return filled_page(
        "report",
        share=share_line(run, account),
        setting=setting_line(run.setting),
        notices=notices(run, account),
        counts=count_rows(account),
        root_causes_title=ROOT_CAUSES_TITLE,
        root_causes=[(root_cause_line(each), each) for each in run.triage.causes]
        if run.triage
        else [],
        night=sections(run.night),
        trend=run.night.trend if run.night and run.night.earlier else [],
        failures_title=failures_title(run),
        attention=attention_lists(run, account),
        data=_data(run, account),
    )
