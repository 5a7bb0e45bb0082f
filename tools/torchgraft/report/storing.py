"""Writes `results.json`."""

from pathlib import Path

from torchgraft.report.account import Account
from torchgraft.report.json_text import json_lines
from torchgraft.report.results import Run
from torchgraft.workspace.atomic import replacing


def write_results(path: Path, run: Run) -> None:
    top = Account(run).as_json() | run.as_json()
    with replacing(path) as file:
        file.writelines(line.encode() for line in json_lines(top))
