"""A worker's job in a matrix: the entries of OpInfo in one dtype.

Each dtype has processes of its own, since a backend warns of a fallback only once in each.
"""

import contextlib
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..device import Device
from ..errors import DeviceFailed
from ..matrix.cells import CellTrial
from ..matrix.inputs import opinfo_entries
from ..messages import (
    SCRIPTING,
    CellPlan,
    CellReport,
    FileReport,
    Finding,
    Job,
    OpFault,
    Report,
    Settings,
    TriagePlan,
    Trying,
)
from ..triage.examination import Examination
from .channel import Channel
from .conversation import Conversation


class _Enough(Exception):
    """Ends an examination that has named its ops."""


class Column(Conversation):
    def __init__(self, channel: Channel, settings: Settings, job: Job) -> None:
        super().__init__(channel, settings, job)
        self._dtype = getattr(torch, job.path)
        self._with_script: list[OpFault] = []  # of earlier cells, with their final traits
        self._of_this_cell: list[OpFault] = []
        self.entries: dict[str, Any] = {}

    def _examine(
        self, name: str, plan: TriagePlan, attempt: Callable[[], Report], crashed: list[str]
    ) -> Finding:
        findings: list[Finding] = []

        def tell(finding: Finding) -> None:
            findings.append(finding)
            if plan.cell and SCRIPTING in plan.cell.left_out:
                raise _Enough
            self.channel.send(Trying(SCRIPTING, name=name))

        causes = [*plan.causes, *self._with_script, *self._of_this_cell]
        plan = replace(plan, crashed=crashed, causes=causes, any_difference=True)
        with contextlib.suppress(_Enough):
            Examination(self.settings, self.job, plan, attempt, tell, self.restart_timeout).run()
        self._of_this_cell += (each for each in findings[-1].blames if each.reproduction)
        return findings[-1]

    def result_of(self, name: str, following: str | None) -> Report:
        plan, options = self.plans.pop(name), self.settings.matrix
        assert options
        trial = CellTrial(
            self.entries[name],
            self._dtype,
            options,
            plan.cell or CellPlan(),
            examine=partial(self._examine, name, plan),
            announce=lambda step: self.channel.send(replace(step, name=name)),
            probes=self.job.probes,
        )
        self._of_this_cell = []
        self.begin_recording()
        try:
            cell = trial.run()
        except DeviceFailed as failure:
            return Report("error", device_failed=str(failure), last=True)
        except Exception as error:
            return Report("error", f"it could not be compared: {error!r}", traceback.format_exc())
        self._with_script += (b for b in cell.blames if b.reproduction and not b.is_rare)
        report = Report("passed", cell=cell)
        self.end_recording(report, raised=False)
        if cell.status == "ok" and report.ops == "":
            report.cell = CellReport("untested", message="its samples never reach the device")
        self.used_device = cell.tried > 0
        return report


def run_column(channel: Channel, settings: Settings, job: Job) -> None:
    column = Column(channel, settings, job)
    try:
        if job.needs_import:
            Device.current().start()
        entries = opinfo_entries()
    except Exception as error:
        message = traceback.format_exception_only(error)[-1].strip()
        channel.send(FileReport("error", message, traceback.format_exc()))
        return
    warnings.simplefilter("once")
    column.entries = entries
    column.serve(list(column.entries))
