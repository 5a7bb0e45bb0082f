"""A worker's side of one job: it says what it has, and runs what the controller asks for."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator

from torchgraft_target.device import meter as device
from torchgraft_target import processes
from torchgraft_target.worker.channel import Channel, Message
from torchgraft_target.device.fallbacks import Fallbacks
from torchgraft_target.device.probe import probe
from torchgraft_target.device.recorder import Recorder

_OUTPUT_KEPT = 1500
_OUTPUT_SEARCHED = 1 << 24


class Conversation:
    def __init__(self, channel: Channel, settings: Message, job: Message) -> None:
        self.channel, self.job = channel, job
        self.settings = settings | {"probe": job["probe"]}
        self.meter = device.Meter(settings["device_type"])
        self.used_device: bool | None = False
        self.in_subprocess = False
        self.plans: dict[str, Message] = {}  # for the tests that are to be examined
        self._recorder = Recorder(settings)
        self._fallbacks = Fallbacks(
            settings["wording"]["fallbacks"], settings["device_type"], job["fallbacks"]
        )
        self._log = os.dup(2)  # a file, which the controller reads after a crash
        self._searched = 0  # how much of it
        self._running = ""
        self._clear_log()
        faulthandler.enable(self._log)
        # Chained, so the worker ends there: the signal may well wake a test that hangs.
        faulthandler.register(signal.SIGUSR2, self._log, chain=True)

    def result_of(self, name: str, following: str | None) -> Message:
        raise NotImplementedError

    def _log_size(self) -> int:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # a test may have closed it
                stream.flush()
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

    def stay_alive(self, standing: Message | None = None) -> None:
        """The next step may take as long as a test. If it dies, the `standing` result holds."""
        self.channel.send("started", name=self._running, standing=standing)

    def begin_recording(self) -> None:
        self._recorder.begin_test()

    def end_recording(self, raised: bool) -> Message:
        recorded = self._recorder.end_test(raised)
        # Some vendors warn through torch, and some write to stderr themselves.
        warned = self._fallbacks.hear(self._recorder.warnings() + self._new_output())
        fell_back, is_open = self._fallbacks.among(recorded.get("ops", "").splitlines(), warned)
        if self._fallbacks.has_news():
            self.channel.send("fallbacks", known=self._fallbacks.known)
        if fell_back:
            recorded |= {"fell_back": fell_back, "warned": warned}
        return recorded | ({"may_fall_back": True} if is_open else {})

    def _requested(self) -> Iterator[tuple[str, str | None]]:
        """Each name with the next, by which pytest knows when a class is done."""
        queue: deque[str] = deque()
        more = True
        while True:
            while more and len(queue) < 2:
                self.channel.send("more")
                batch = self.channel.receive("tests")
                if batch and batch.get("enough"):
                    return
                more = bool(batch and batch["names"])
                queue.extend(batch["names"] if batch else ())
                self.plans.update(batch.get("plans", {}) if batch else {})
            if not queue:
                return
            yield queue.popleft(), queue[0] if queue else None

    def _report(self, name: str, seconds: float, result: Message) -> bool:
        """Returns whether this process can go on. The result goes first: the probe may hang."""
        failed, is_blind = "details" in result, self.meter.is_blind
        unseen = is_blind and result["outcome"] != "skipped"
        probes = self.job["probe"] and bool(failed or self.used_device or unseen)
        self.channel.send(
            "result",
            name=name,
            seconds=round(seconds, 4),
            used_device=None if is_blind else self.used_device,
            in_subprocess=self.in_subprocess,
            peak_bytes=processes.peak_memory(),
            probe=probes,
            **result,
        )
        problem = ""
        if probes:
            problem = probe(self.settings["device_type"], every_device=failed)
            self.channel.send("probed", problem=problem)
        return not (problem or result.get("last"))

    def serve(self, names: list[str]) -> None:
        self.channel.send("collected", names=names)
        for name, following in self._requested():
            self._clear_log()
            self._running = name
            self.stay_alive()
            start, self.used_device, self.in_subprocess = time.perf_counter(), False, False
            is_triaged = name in self.plans and not self.settings["matrix"]
            result = self.result_of(name, following)
            if result.get("may_fall_back") and result["outcome"] == "passed" and not is_triaged:
                # An op's one warning is used up. The test goes to a new process, which will tell.
                self.channel.send("withdrawn")
                break
            if not self._report(name, time.perf_counter() - start, result):
                break
        self.channel.send("done")
