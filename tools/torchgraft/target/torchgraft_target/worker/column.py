"""A worker's job in a matrix: the entries of OpInfo in one dtype.

Each dtype has processes of its own, since a backend warns of a fallback only once in each.
"""

from __future__ import annotations

import importlib
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torchgraft_target.matrix.cells import CellTrial
from torchgraft_target.triage.examination import Examination
from torchgraft_target.worker.channel import Channel, Message
from torchgraft_target.worker.conversation import Conversation
from torchgraft_target.device.probe import DeviceFailed


class Column(Conversation):
    def __init__(self, channel: Channel, settings: Message, job: Message) -> None:
        super().__init__(channel, settings, job)
        self._dtype = getattr(torch, job["path"])
        self._with_script: set[tuple[str | None, str]] = set()
        self._findings: list[Message] = []  # of the latest examination
        self.entries: dict[str, Any] = {}

    def _examine(self, plan: Message, attempt: Callable[[], Message]) -> Message:
        findings = self._findings = []
        plan = plan | {"known": [*plan["known"], *self._with_script], "any_difference": True}
        Examination(self.settings, plan, attempt, findings.append, self.stay_alive).run()
        blames = findings[-1]["blames"]
        self._with_script.update((each["op"], each["kind"]) for each in blames if "script" in each)
        return findings[-1]

    def result_of(self, name: str, following: str | None) -> Message:
        plan, settings = self.plans.pop(name), self.settings
        examine = partial(self._examine, plan)
        trial = CellTrial(
            self.entries[name], self._dtype, settings["device_type"], settings["matrix"], examine
        )
        self.begin_recording()
        try:
            checks = trial.checks()
            # From now on, a crash is the device's.
            self.channel.send("finding", name=name)
            cell = trial.after_crash(checks) if plan["has_died"] else trial.run(checks)
        except DeviceFailed as failure:
            op = self._findings[-1].get("op", "")
            return {"outcome": "error", "device_failed": str(failure), "in_op": op, "last": True}
        except Exception as error:
            message = f"it could not be compared: {error!r}"
            return {"outcome": "error", "message": message, "details": traceback.format_exc()}
        recorded = self.end_recording(raised=False)
        if cell["status"] == "ok" and recorded.get("ops") == "":
            cell = {"status": "untested", "message": "its samples never reach the device"}
        self.used_device = cell["status"] != "untested"
        cell["error"] = next(iter(trial.errors), "")
        return {"outcome": "passed", "cell": cell, **recorded}


def run_column(channel: Channel, settings: Message, job: Message) -> None:
    column = Column(channel, settings, job)
    try:
        if job["needs_import"]:
            importlib.import_module(settings["vendor_import"])
        from torch.testing._internal.common_methods_invocations import op_db
    except Exception as error:
        message = traceback.format_exception_only(error)[-1].strip()
        channel.send("file", outcome="error", message=message, details=traceback.format_exc())
        return
    warnings.simplefilter("once")
    column.entries = {entry.full_name: entry for entry in op_db}
    column.serve(list(column.entries))
