"""Runs one file's tests through pytest, in the order that the controller asks for."""

from __future__ import annotations

import functools
import gc
import importlib
import logging
import os
import sys
import traceback
import unittest
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from . import script
from .channel import Channel, Message
from .conversation import Conversation
from .empty_files import why_no_test
from .outcomes import errors_behind, outcome_of, without_framework
from .watch import Watch

if TYPE_CHECKING:
    from .limits.excusing import Excuser

# Upstream's own conftest.py does not work with every pytest.
_FLAGS = (
    "--noconftest --assert=plain --capture=no --tb=native -qq --no-header "
    "-p no:cacheprovider -p no:warnings -p no:faulthandler -p no:unraisableexception"
)
_AUTOLOAD_OFF = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"


class Finished(BaseException):
    """Leaves the test file, as its own runner would."""


def _leave_pytest_on_the_root_logger_only() -> None:
    """pytest 9.1 adds handlers to each logger that does not propagate.

    Upstream counts the handlers of such loggers, and gives them records that cannot be formatted.
    """
    for logger in list(logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            for handler in list(logger.handlers):
                if type(handler).__module__ == "_pytest.logging":
                    logger.removeHandler(handler)


def _is_helper_of_torch(item: Any) -> bool:
    """A file may import one that is named like a test, as `test_only_eval_fn` is."""
    function = getattr(item, "function", None)
    module = getattr(function, "__module__", None) or ""
    # A test under one of torch's decorators may name that module too, but is not found in it.
    is_found_there = getattr(sys.modules.get(module), item.name, None) is function
    return module.startswith("torch.") and is_found_there


class Session(Conversation):
    """A pytest plugin."""

    def __init__(self, channel: Channel, settings: Message, job: Message) -> None:
        super().__init__(channel, settings, job)
        self.path = Path(settings["tree"], job["path"])
        self.watch = Watch(settings["watch"])
        self.errors: list[str] = []  # for each failure in the test, what was raised
        self.reports: list[Any] = []
        self.items: dict[str, Any] = {}
        self.uncollected: dict[str, Message] = {}
        self.skip_reason = ""
        self.answered = False
        self.deselected = 0

    def end_file(self, outcome: str, message: str, details: str = "") -> None:
        self.answered = True
        self.channel.send("file", outcome=outcome, message=message, details=details)

    def run_tests(self, skip_reason: str) -> None:
        self.skip_reason = skip_reason
        own = ["-c", os.devnull, "--rootdir", self.settings["tree"], *_FLAGS.split()]
        keyword = ["-k", self.settings["keyword"]] if self.settings["keyword"] else []
        os.environ.pop("PYTEST_ADDOPTS", None)
        os.environ[_AUTOLOAD_OFF] = "1"
        # Relative, as pytest refuses a path with brackets in a folder's name.
        status = pytest.main([*own, *keyword, "--", os.path.relpath(self.path)], plugins=[self])
        if not self.answered:
            kind = "fatal" if status == pytest.ExitCode.USAGE_ERROR and keyword else "file"
            self.channel.send(kind, outcome="error", message=self.last_output(), details="")
        raise Finished

    def pytest_sessionstart(self) -> None:
        del os.environ[_AUTOLOAD_OFF]

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and not self.answered:
            details = without_framework(str(report.longrepr))
            message = details.strip().splitlines()[-1].removeprefix("E   ")
            if name := report.nodeid.partition("::")[2]:  # one class, which costs no other its run
                self.uncollected[name] = {
                    "outcome": "error",
                    "message": message,
                    "details": details,
                }
            else:
                self.end_file("error", message, details)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if not _is_helper_of_torch(item)]
        # As upstream's flag does, this drops classes with no classification too.
        if wanted := self.settings["hw_classification"]:
            kinds = (getattr(item.cls, "hw_classification", None) for item in items)
            names = [getattr(kind, "name", None) for kind in kinds]
            self.deselected += len([name for name in names if name not in wanted])
            items[:] = [item for item, name in zip(items, names, strict=True) if name in wanted]

    def pytest_deselected(self, items: list[Any]) -> None:
        self.deselected += len(items)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if report.failed:
            self.errors.append(errors_behind(call.excinfo and call.excinfo.value))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        if "caplog" not in getattr(item, "fixturenames", ()):
            _leave_pytest_on_the_root_logger_only()
        reading = self.meter.read()
        try:
            with self.watch.watching():
                return (yield)
        finally:
            self.used_device = self.meter.used_since(reading)
            self.in_subprocess = self.meter.saw_a_child(reading)

    def run_test(self, item: Any, following: Any) -> Message:
        self.reports, self.watch.called, self.errors = [], "", []
        self.begin_recording()
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            message = f"the test tried to end the run with {error!r}"
            return {"outcome": "error", "message": message, "last": True}
        result = outcome_of(self.reports) | {"called": self.watch.called}
        result |= self.end_recording(any(self.errors))
        if "details" in result and (output := self.last_output()):
            result["output"] = output
        return result

    def examine(self, name: str, item: Any, following: Any) -> Message:
        """Its findings are sent as they come. The result is that of the test's first attempt."""
        from .triage.examination import Examination

        # Failed attempts leave tensors in cycles, which Python seldom looks for in a large file.
        gc.collect()
        gc.freeze()
        results: list[Message] = []

        def attempt() -> Message:
            results.append(self.run_test(item, following))
            return results[-1]

        def tell(finding: Message) -> None:
            self.channel.send("finding", name=name, finding=finding)

        try:
            Examination(self.settings, self.plans.pop(name), attempt, tell, self.stay_alive).run()
        except Exception as error:
            message = f"triage could not examine it: {error!r}"
            return {"outcome": "error", "message": message, "details": traceback.format_exc()}
        return results[0] | {"last": any(each.get("last") for each in results)}

    @functools.cached_property
    def excuser(self) -> Excuser:
        from .limits.excusing import Excuser

        return Excuser(self.settings, self.job, self.stay_alive)

    def result_of(self, name: str, following: str | None) -> Message:
        if self.skip_reason:
            return {"outcome": "skipped", "message": self.skip_reason}
        if name in self.uncollected:
            return self.uncollected[name]
        if name not in self.items:
            return {"outcome": "error", "message": "its file gave other tests this time"}
        items = self.items[name], self.items.get(following or "")
        if name in self.plans:
            return self.examine(name, *items)
        if self.job.get("limits") and "torch" in sys.modules:
            item, then = items
            return self.excuser.run(
                lambda ends: self.run_test(item, None if ends else then) | {"errors": self.errors}
            )
        return self.run_test(*items)

    def pytest_runtestloop(self, session: Any) -> bool:
        if self.answered:
            return True
        self.answered = True
        items = self.items = {item.nodeid.partition("::")[2]: item for item in session.items}
        if not (items or self.uncollected or self.deselected):
            reason = self.skip_reason or why_no_test(self.path, self.settings["device_type"])
            self.end_file("skipped", f"it yields no test: {reason}")
            return True
        self.serve([*items, *self.uncollected])
        return True


def run_file(channel: Channel, settings: Message, job: Message) -> None:
    session = Session(channel, settings, job)
    try:
        if job["needs_import"]:
            importlib.import_module(settings["vendor_import"])
        script.execute(session.path, session.run_tests)
    except Finished:
        pass
    except (unittest.SkipTest, pytest.skip.Exception) as reason:
        session.end_file("skipped", str(reason))
    except BaseException as error:
        if session.answered:
            return  # its own clean-up, after the tests
        if isinstance(error, SystemExit) and not error.code:
            session.end_file("skipped", f"it exits on import. {session.last_output()}".strip())
        else:
            message = traceback.format_exception_only(error)[-1].strip()
            session.end_file("error", message, without_framework(traceback.format_exc()))
