"""A worker's job in a matrix: the entries of OpInfo in one dtype.

Each dtype has processes of its own, since a backend warns of a fallback only once in each.
"""

import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..device import Device
from ..device.probe import DeviceFailed
from ..matrix.cells import CellTrial
from ..messages import (
    BlameKey,
    CellReport,
    FileReport,
    Finding,
    Job,
    ReferenceDone,
    Report,
    Settings,
    TriagePlan,
)
from ..triage.examination import Examination
from .channel import Channel
from .conversation import Conversation


class Column(Conversation):
    def __init__(self, channel: Channel, settings: Settings, job: Job) -> None:
        super().__init__(channel, settings, job)
        self._dtype = getattr(torch, job.path)
        self._with_script: set[BlameKey] = set()
        self._findings: list[Finding] = []  # of the latest examination
        self.entries: dict[str, Any] = {}

    def _examine(self, plan: TriagePlan, attempt: Callable[[], Report]) -> Finding:
        findings = self._findings = []
        plan = replace(plan, known=[*plan.known, *self._with_script], any_difference=True)
        Examination(
            self.settings, self.job, plan, attempt, findings.append, self.restart_timeout
        ).run()
        blames = findings[-1].blames
        self._with_script.update((each.op, each.kind) for each in blames if each.reproduction)
        return findings[-1]

    def result_of(self, name: str, following: str | None) -> Report:
        plan, settings = self.plans.pop(name), self.settings
        assert settings.matrix
        examine = partial(self._examine, plan)
        trial = CellTrial(
            self.entries[name], self._dtype, settings.device_type, settings.matrix, examine
        )
        self.begin_recording()
        try:
            checks = trial.checks()
            self.channel.send(ReferenceDone(name))
            cell = trial.after_crash(checks) if plan.has_died else trial.run(checks)
        except DeviceFailed as failure:
            op = self._findings[-1].last_op
            return Report("error", device_failed=str(failure), in_op=op, last=True)
        except Exception as error:
            return Report("error", f"it could not be compared: {error!r}", traceback.format_exc())
        report = Report("passed")
        self.end_recording(report, raised=False)
        if cell.status == "ok" and report.ops == "":
            cell = CellReport("untested", message="its samples never reach the device")
        self.used_device = cell.status != "untested"
        report.cell = replace(cell, error=next(iter(trial.errors), ""))
        return report


def run_column(channel: Channel, settings: Settings, job: Job) -> None:
    column = Column(channel, settings, job)
    try:
        if job.needs_import:
            Device.current().start()
        from torch.testing._internal.common_methods_invocations import op_db
    except Exception as error:
        message = traceback.format_exception_only(error)[-1].strip()
        channel.send(FileReport("error", message, traceback.format_exc()))
        return
    warnings.simplefilter("once")
    column.entries = {entry.full_name: entry for entry in op_db}
    column.serve(list(column.entries))
