"""A worker's side of one job: it says what it has, and runs what the controller asks for."""

import faulthandler
import os
import signal
import time
from collections import deque
from collections.abc import Iterable, Iterator

from .. import messages, processes
from ..device import Device
from ..device.fallbacks import Fallbacks
from ..device.meter import Meter
from ..device.recorder import Recorder
from .channel import Channel

_OUTPUT_KEPT = 1500
_OUTPUT_SEARCHED = 1 << 24


class Conversation:
    def __init__(self, channel: Channel, settings: messages.Settings, job: messages.Job) -> None:
        self.channel, self.settings, self.job = channel, settings, job
        self.device = Device.current()
        library = "" if job.hides_ops else settings.recorder
        self._recorder = Recorder(library, settings.notes, settings.device_type)
        uses = self.device.tensors_made if job.hides_ops else self._recorder.uses
        self.meter = Meter(self.device, uses)
        self.used_device: bool | None = False
        self.in_subprocess = False
        self.plans: dict[str, messages.TriagePlan] = {}  # for the tests that are to be examined
        self._fallbacks = Fallbacks(settings.wording.fallbacks, settings.device_type, job.fallbacks)
        self._log = os.dup(2)  # a file, which the controller reads after a crash
        self._searched = 0  # how much of it
        self._running = ""
        self._clear_log()
        faulthandler.enable(self._log)
        # Chained, so the worker ends there: the signal may well wake a test that hangs.
        faulthandler.register(signal.SIGUSR2, self._log, chain=True)

    def result_of(self, name: str, following: str | None) -> messages.Report:
        raise NotImplementedError

    def _log_size(self) -> int:
        processes.flush_output()
        return os.fstat(self._log).st_size

    def _new_output(self) -> str:
        start, self._searched = self._searched, self._log_size()
        length = min(max(self._searched - start, 0), _OUTPUT_SEARCHED)
        return os.pread(self._log, length, start).decode(errors="replace")

    def _clear_log(self) -> None:
        # An import, or the probe, may get the warning.
        self._fallbacks.hear(self._new_output(), is_of_a_test=False)
        os.ftruncate(self._log, 0)
        self._searched = 0

    def last_output(self) -> str:
        start = max(0, self._log_size() - _OUTPUT_KEPT)
        output = os.pread(self._log, _OUTPUT_KEPT, start).decode(errors="replace")
        return output.strip().rstrip(".sxFEu,-")  # pytest's progress marks

    def restart_timeout(self, standing: messages.Report | None = None) -> None:
        self.channel.send(messages.Started(self._running, standing))

    def begin_recording(self) -> None:
        self.device.take_fallbacks()
        self._recorder.begin_test()

    def end_recording(self, report: messages.Report, raised: bool) -> None:
        """Adds the test's ops and their fallbacks to its report."""
        notes, fallbacks = self._recorder.notes, self._fallbacks
        report.ops, report.in_op = notes.read(raised)
        # Some vendors warn through torch, and some write to stderr themselves.
        report.warned = fallbacks.hear(notes.warnings() + self._new_output())
        calls = (report.ops or "").splitlines()
        report.fell_back, report.may_fall_back = fallbacks.among(calls, report.warned)
        if told := self.device.take_fallbacks():
            report.fell_back = sorted({*report.fell_back, *told})
        if fallbacks.has_news():
            self.channel.send(messages.FallbacksFound(fallbacks.known))

    def _requested(self) -> Iterator[tuple[str, str | None]]:
        """Yields each name with the next, by which pytest knows when a class is done."""
        queue: deque[str] = deque()
        more = True
        while True:
            while more and len(queue) < 2:
                self.channel.send(messages.WantsBatch())
                batch = self.channel.receive(messages.Batch) or messages.Batch([])
                if batch.enough:
                    return
                more = bool(batch.names)
                queue.extend(batch.names)
                self.plans.update(batch.plans)
            if not queue:
                return
            yield queue.popleft(), queue[0] if queue else None

    def _send_report(self, report: messages.Report) -> bool:
        """Returns whether this process can go on. The report goes first: the probe may hang."""
        failed, is_blind = bool(report.details), self.meter.is_blind
        unseen = is_blind and report.outcome != "skipped"
        report.probes = self.job.probes and bool(failed or self.used_device or unseen)
        report.used_device = None if is_blind else self.used_device
        report.in_subprocess, report.peak_bytes = self.in_subprocess, processes.peak_memory()
        self.channel.send(report)
        problem = ""
        if report.probes:
            problem = self.device.probe(every_device=failed)
            self.channel.send(messages.Probed(problem))
        return not (problem or report.last)

    def serve(self, names: list[str], deselected: Iterable[str] = ()) -> None:
        self.channel.send(messages.Collected(names, list(deselected)))
        for name, following in self._requested():
            self._clear_log()
            self._running = name
            self.restart_timeout()
            start, self.used_device, self.in_subprocess = time.perf_counter(), False, False
            is_triaged = name in self.plans and not self.settings.matrix
            report = self.result_of(name, following)
            report.name, report.seconds = name, time.perf_counter() - start
            if report.may_fall_back and report.outcome == "passed" and not is_triaged:
                # An op's one warning is used up. The test goes to a new process, which will tell.
                self.channel.send(messages.Withdrawn())
                break
            if not self._send_report(report):
                break
        self.channel.send(messages.Done())
