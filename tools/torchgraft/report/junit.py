"""Results as JUnit XML, with one suite for each file."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from torchgraft.report.causes import first_line
from torchgraft.report.results import Outcome, Result, Run, by_file
from torchgraft.report.summary import alarms, bad_device_line

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {
    Outcome.FAILED: "failure",
    Outcome.ERROR: "error",
    Outcome.CRASHED: "error",
    Outcome.TIMEOUT: "error",
    Outcome.SKIPPED: "skipped",
    Outcome.XFAILED: "skipped",
}


def _properties(parent: Element, values: dict[str, object]) -> None:
    listing = SubElement(parent, "properties")
    for name, value in values.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        SubElement(listing, "property", name=name, value=text)


def _case(suite: Element, test: Result) -> None:
    names = test.test_id.names
    module = test.path.removesuffix(".py").replace("/", ".")
    case = SubElement(suite, "testcase", classname=".".join([module, *names[:-1]]))
    case.attrib |= {"name": names[-1] if names else test.path, "time": f"{test.seconds:.3f}"}
    if test.used_device is not None:
        _properties(case, {"used_device": test.used_device})
    if tag := _ELEMENTS.get(test.outcome):
        kind = "simulator limit" if test.simulator_limit else test.outcome
        problem = SubElement(case, tag, type=kind, message=first_line(test.message))
        problem.text = test.details or test.message


def _totals(tests: list[Result]) -> dict[str, str]:
    tags = Counter(_ELEMENTS.get(test.outcome) for test in tests)
    return {
        "tests": str(len(tests)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "time": f"{sum(test.seconds for test in tests):.3f}",
    }


def junit_lines(run: Run) -> Iterator[str]:
    tests = run.tests
    if not run.is_trustworthy:
        # A CI server reads only this file, and must not show such a run as green.
        tests = [*tests, Result("torchgraft", Outcome.ERROR, message=" ".join(alarms(run)))]
    properties = {"backend": run.setting.backend, "simulated": run.setting.simulated}
    if run.bad_devices:
        lines = (bad_device_line(bad, run.setting.device_type) for bad in run.bad_devices)
        properties["bad_devices"] = " ".join(lines)
    yield '<?xml version="1.0" encoding="utf-8"?>'
    yield "<testsuites " + " ".join(f'{k}="{v}"' for k, v in _totals(tests).items()) + ">"
    for path, group in by_file(tests).items():
        skipped = [test for test in group if _ELEMENTS.get(test.outcome) == "skipped"]
        suite = Element("testsuite", _totals(group), name=path, skipped=str(len(skipped)))
        _properties(suite, properties)
        for test in group:
            _case(suite, test)
        yield _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", tostring(suite, encoding="unicode"))
    yield "</testsuites>"
