"""Runs one file's tests through pytest, in the order that the controller asks for."""

from __future__ import annotations

import functools
import gc
import importlib
import logging
import os
import sys
import tempfile
import traceback
import unittest
import warnings
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..device import Device
from ..messages import BadArguments, FileReport, Finding, Job, Report, Settings
from . import script
from .channel import Channel
from .conversation import Conversation
from .empty_files import why_no_test
from .outcomes import errors_behind, hides_a_failed_check, outcome_of, without_framework
from .pytest_project import Project
from .watch import Watch

if TYPE_CHECKING:
    from ..limits.excusing import Excuser

_FLAGS = (
    "--assert=plain --capture=no --tb=native -qq --no-header --import-mode=prepend "
    "--color=no -p no:faulthandler"
)
# As upstream runs its tests, which look at warnings and their filters themselves.
_BARE = "--noconftest -p no:cacheprovider -p no:warnings -p no:unraisableexception"
_AUTOLOAD_OFF = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
# A project's hook may fail the session, as a check for leaks does.
_FAILING = (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERNAL_ERROR)


class Finished(BaseException):
    """Leaves the test file, as its own runner would."""


def _leave_pytest_on_the_root_logger_only() -> None:
    """Removes the handlers that pytest 9.1 adds to each logger that does not propagate.

    Upstream counts the handlers of such loggers, and gives them records that cannot be formatted.
    """
    for logger in list(logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            for handler in list(logger.handlers):
                if type(handler).__module__ == "_pytest.logging":
                    logger.removeHandler(handler)


def _is_helper_of_torch(item: Any) -> bool:
    # A file may import one that is named like a test, as `test_only_eval_fn` is.
    function = getattr(item, "function", None)
    module = getattr(function, "__module__", None) or ""
    # A test under one of torch's decorators may name that module too, but is not found in it.
    is_found_there = getattr(sys.modules.get(module), item.name, None) is function
    return module.startswith("torch.") and is_found_there


def _name_of(item: Any) -> str:
    return str(item.nodeid.partition("::")[2])


def _is_ignored(file: Path, tree: Path, session: Any) -> bool:
    # As by `collect_ignore` in a conftest.py, or by `--ignore` in a config file.
    paths = [path for path in (file, *file.parents) if path.parent.is_relative_to(tree)]
    ask = session.config.hook.pytest_ignore_collect
    return any(ask(collection_path=path, config=session.config) for path in paths)


class Session(Conversation):
    """The pytest plugin that runs one file."""

    def __init__(self, channel: Channel, settings: Settings, job: Job) -> None:
        super().__init__(channel, settings, job)
        self.path = Path(settings.tree, job.path)
        self.project = Project.around(self.path, Path(settings.tree))
        self.watch = Watch(settings.watch)
        self.errors: list[str] = []  # for each failure in the test, what was raised
        self.reports: list[Any] = []
        self.items: dict[str, Any] = {}
        self.uncollected: dict[str, Report] = {}
        self.skip_reason = ""
        self.answered = False
        self.deselected: list[Any] = []
        self.has_failures = False

    def end_file(self, outcome: str, message: str, details: str = "") -> None:
        self.answered = True
        self.has_failures |= outcome == "error"
        self.channel.send(FileReport(outcome, message, details))

    def execute_file(self, run_tests: Callable[[], object], config: Any = None) -> None:
        """Calls `run_tests` where the file would start its tests."""

        def start(skip_reason: str) -> None:
            self.skip_reason = skip_reason
            run_tests()
            raise Finished

        self.guarded(lambda: script.execute(self.path, start, config))

    def guarded(self, work: Callable[[], object]) -> None:
        """Makes what `work` raises the outcome of the file."""
        try:
            work()
        except Finished:
            pass
        except (unittest.SkipTest, pytest.skip.Exception) as reason:
            self.end_file("skipped", str(reason))
        except BaseException as error:
            if self.answered:
                traceback.print_exc()  # its own clean-up, after the tests
            elif isinstance(error, SystemExit) and not error.code:
                self.end_file("skipped", f"it exits on import. {self.last_output()}".strip())
            else:
                message = traceback.format_exception_only(error)[-1].strip()
                self.end_file("error", message, without_framework(traceback.format_exc()))

    def run(self) -> None:
        """Runs the file. A project's settings must hold as it is imported, so pytest then starts first."""
        if self.job.needs_import:
            Device.current().start()
        if self.project.has_settings:
            sys.path.append(str(self.project.top))  # many projects are run by `python -m pytest`
            with tempfile.TemporaryDirectory() as cache:
                self.run_pytest(["-o", f"cache_dir={cache}"])
        else:
            self.execute_file(self.run_bare_pytest)

    def run_bare_pytest(self) -> None:
        os.environ[_AUTOLOAD_OFF] = "1"
        self.run_pytest(_BARE.split())

    def run_pytest(self, flags: list[str]) -> None:
        own = [*self.project.arguments(), *_FLAGS.split(), *flags]
        keyword = ["-k", self.settings.keyword] if self.settings.keyword else []
        os.environ.pop("PYTEST_ADDOPTS", None)
        # Relative, as pytest refuses a path with brackets in a folder's name.
        status = pytest.main(
            [*own, *keyword, "--", os.path.relpath(self.path)], plugins=[self.project, self]
        )
        if not self.answered:
            is_for_keyword = status == pytest.ExitCode.USAGE_ERROR and keyword
            output = self.last_output()
            self.channel.send(
                BadArguments(output) if is_for_keyword else FileReport("error", output)
            )
        elif status in _FAILING and self.project.has_settings and not self.has_failures:
            message = f"no test failed, but pytest ends with status {int(status)}"
            self.end_file("error", message, self.last_output())

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, Any]:
        # The tests are spread over workers already, whatever a project asks of pytest-xdist.
        vars(config.option).update(numprocesses=0, dist="no")
        return (yield)

    def pytest_sessionstart(self) -> None:
        os.environ.pop(_AUTOLOAD_OFF, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool | None:
        if not self.project.has_settings:
            return None

        def run_tests() -> None:
            session.perform_collect()
            session.config.hook.pytest_runtestloop(session=session)

        if _is_ignored(self.path, Path(self.settings.tree), session):
            self.end_file("skipped", "the project tells pytest to ignore it")
        else:
            self.execute_file(run_tests, session.config)
        return True

    def pytest_collection_finish(self, session: Any) -> None:
        has_filters = any(item.get_closest_marker("filterwarnings") for item in session.items)
        if has_filters and not self.project.has_settings:
            plugin = importlib.import_module("_pytest.warnings")
            session.config.pluginmanager.register(plugin, "filterwarnings")

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        # pytest keeps warnings for its summary, but fallbacks are looked for in the output.
        category, message = warning_message.category.__name__, warning_message.message
        os.write(self._log, f"{category}: {message}\n".encode(errors="replace"))

    def pytest_collectreport(self, report: Any) -> None:
        self.has_failures |= report.failed
        if report.failed and not self.answered:
            details = without_framework(str(report.longrepr))
            message = details.strip().splitlines()[-1].removeprefix("E   ")
            if name := report.nodeid.partition("::")[2]:  # one class, which costs no other its run
                self.uncollected[name] = Report("error", message, details)
            else:
                self.end_file("error", message, details)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if not _is_helper_of_torch(item)]
        # As upstream's flag does, this drops classes with no classification too.
        if wanted := self.settings.hw_classification:
            kinds = (getattr(item.cls, "hw_classification", None) for item in items)
            names = [getattr(kind, "name", None) for kind in kinds]
            self.deselected += [
                item for item, name in zip(items, names, strict=True) if name not in wanted
            ]
            items[:] = [item for item, name in zip(items, names, strict=True) if name in wanted]

    def pytest_deselected(self, items: list[Any]) -> None:
        self.deselected += items

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.has_failures |= report.failed
        self.reports.append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if report.failed:
            failure = call.excinfo and call.excinfo.value
            self.errors += [errors_behind(failure), *[""] * hides_a_failed_check(failure)]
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

    def run_test(self, item: Any, following: Any) -> Report:
        self.reports, self.watch.called, self.errors = [], "", []
        self.begin_recording()
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            message = f"the test tried to end the run with {error!r}"
            return Report("error", message, last=True)
        report = outcome_of(self.reports)
        report.called = self.watch.called
        self.end_recording(report, raised=any(self.errors))
        if report.details:
            report.output = self.last_output()
        return report

    def examine(self, name: str, item: Any, following: Any) -> Report:
        """Triages a test, and sends its findings as they come. Returns its first attempt's report."""
        from ..triage.examination import Examination

        # Failed attempts leave tensors in cycles, which Python seldom looks for in a large file.
        gc.collect()
        gc.freeze()
        results: list[Report] = []

        def attempt() -> Report:
            results.append(self.run_test(item, following))
            return results[-1]

        def tell(finding: Finding) -> None:
            self.channel.send(replace(finding, name=name))

        try:
            plan = self.plans.pop(name)
            Examination(self.settings, self.job, plan, attempt, tell, self.restart_timeout).run()
        except Exception as error:
            message = f"triage could not examine it: {error!r}"
            return Report("error", message, traceback.format_exc())
        return replace(results[0], last=any(each.last for each in results))

    @functools.cached_property
    def excuser(self) -> Excuser:
        from ..limits.excusing import Excuser

        return Excuser(self.settings, self.job, self.restart_timeout)

    def result_of(self, name: str, following: str | None) -> Report:
        if self.skip_reason:
            return Report("skipped", self.skip_reason)
        if name in self.uncollected:
            return self.uncollected[name]
        if name not in self.items:
            return Report("error", "its file gave other tests this time")
        items = self.items[name], self.items.get(following or "")
        if name in self.plans:
            return self.examine(name, *items)
        if self.job.limits and "torch" in sys.modules:
            item, then = items
            return self.excuser.run(
                lambda ends: (self.run_test(item, None if ends else then), self.errors)
            )
        return self.run_test(*items)

    def pytest_runtestloop(self, session: Any) -> bool:
        if self.answered:
            return True
        self.answered = True
        items = self.items = {_name_of(item): item for item in session.items}
        if not (items or self.uncollected or self.deselected):
            reason = self.skip_reason or why_no_test(self.path, self.settings.device_type)
            self.end_file("skipped", f"it yields no test: {reason}")
            return True
        self.serve([*items, *self.uncollected], map(_name_of, self.deselected))
        return True


def run_file(channel: Channel, settings: Settings, job: Job) -> None:
    session = Session(channel, settings, job)
    session.guarded(session.run)
