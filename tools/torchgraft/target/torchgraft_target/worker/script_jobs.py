"""A worker's jobs in the triage of a script: it runs the script, or examines what that left behind."""

import os
import runpy
import sys
import threading
import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path

from .. import processes
from ..device import Device
from ..errors import described, error_line
from ..messages import RUN_SCRIPT, Finding, Job, Report, ScriptProgress, Settings
from ..ops.mode_interception import interceptor_for
from ..ops.replay import Replayer
from ..triage.samples import Sample
from ..triage.script_examination import SampleFolder, examine_samples
from ..triage.script_watching import ScriptWatcher
from ..triage.sites import Sites
from ..triage.suspects import Suspects
from .channel import Channel
from .conversation import Conversation

_CALLS_OF_A_KIND, _EVERY_CALL = 1, 1 << 62


def _execute(command: list[str]) -> Report:
    """Runs a script as `python` would, and says how it ended."""
    sys.argv, script = command, command[0]
    sys.path.insert(0, str(Path(script).resolve().parent))
    try:
        runpy.run_path(script, run_name="__main__")
        for thread in threading.enumerate():
            if not (thread.daemon or thread is threading.current_thread()):
                thread.join()
    except SystemExit as leaving:
        if leaving.code:
            is_status = isinstance(leaving.code, int)
            words = f"status {leaving.code}" if is_status else error_line(leaving.code)
            return Report("failed", f"it exited with {words}")
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        details = "".join(traceback.format_exception(type(error), error, frames))
        print(details, file=sys.__stderr__)
        return Report("failed", f"{type(error).__name__}: {error_line(error)}", details)
    return Report("passed")


class ScriptRun(Conversation):
    """Runs the script once, with its ops compared."""

    def __init__(self, channel: Channel, settings: Settings, job: Job) -> None:
        super().__init__(channel, settings, job)
        assert settings.script
        self._script, self._folder = settings.script, SampleFolder(settings.script.samples)
        self._interceptor = interceptor_for(settings, job)
        self._replayer = Replayer.of(settings, job)
        self._departures: Counter[str] = Counter()
        self._samples = 0
        self._watcher: ScriptWatcher

    def _tell_progress(self) -> None:
        watcher = self._watcher
        lost = error_line(self._interceptor.lost_error)
        gaps = {**watcher.gaps, **({"an op": f"could not compare, because {lost}"} if lost else {})}
        calls = self._interceptor.calls_made
        self.channel.send(
            ScriptProgress(calls, watcher.compared, self._samples, dict(self._departures), gaps)
        )
        self.restart_timeout()

    def _keep(self, sample: Sample) -> None:
        self._folder.add(sample)
        self._samples += 1
        self._tell_progress()

    def _note_departure(self, op: str) -> None:
        if problem := self._replayer.problem():  # nothing more that this process sees counts
            self.channel.send(Finding(device_failed=problem, last_op=op))
            processes.exit_after(lambda: None)
        self._departures[op] += 1
        self._interceptor.watch_always(op)
        self._tell_progress()

    def _enter_users_place(self) -> None:
        os.chdir(self._script.folder)
        with Path(self._script.output).open("w") as output:
            for descriptor in (1, 2):
                os.dup2(output.fileno(), descriptor)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    def result_of(self, name: str, following: str | None) -> Report:
        script, interceptor, crashed = self._script, self._interceptor, self.plans.pop(name).crashed
        sites = Sites(script.command[0], [self.device.backend.package], interceptor.running_node)
        self._watcher = ScriptWatcher(
            self._replayer, crashed, sites.now, self._keep, self._note_departure
        )
        self._enter_users_place()
        self.begin_recording()
        limit, reading = _EVERY_CALL if script.every_call else _CALLS_OF_A_KIND, self.meter.read()
        with (
            self.device.full_precision(),
            interceptor.active(self._watcher, crashed, limit, refusals=True),
        ):
            interceptor.follow_long_job(sites.note_nodes, self._tell_progress)
            report = _execute(list(script.command))
            self._tell_progress()
        self.in_subprocess = self.meter.saw_a_child(reading)
        return report


class SampleExamination(Conversation):
    """Takes the script's samples op by op."""

    def __init__(self, channel: Channel, settings: Settings, job: Job) -> None:
        super().__init__(channel, settings, job)
        assert settings.script
        self.folder = SampleFolder(settings.script.samples)
        self._suspects: Suspects | None = None

    def result_of(self, name: str, following: str | None) -> Report:
        plan = self.plans.pop(name)
        suspects = self._suspects or Suspects(self.settings, self.job, plan, self.restart_timeout)
        self._suspects = suspects
        suspects.replayer.errors.clear()
        try:
            examine_samples(
                self.folder.of(name),
                suspects,
                lambda found: self.channel.send(replace(found, name=name)),
            )
        except Exception as error:
            return Report("error", described(error), traceback.format_exc(), last=True)
        return Report("passed")


def run_script_job(channel: Channel, settings: Settings, job: Job) -> None:
    Device.current().start()
    if job.path == RUN_SCRIPT:
        ScriptRun(channel, settings, job).serve([RUN_SCRIPT])
    else:
        examination = SampleExamination(channel, settings, job)
        examination.serve(examination.folder.ops())
