import shlex
from xml.etree import ElementTree

import pytest

from support import as_json, torchgraft
from torchgraft.errors import TorchgraftError
from torchgraft.report.causes import causes
from torchgraft.report.render import render_run
from torchgraft.report.results import Result, Run, Setting, read_results
from torchgraft.report.shards import load_run
from torchgraft.report.storing import write_results

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"> `` @all \x1b\x00 \udc80"
TESTS = [
    Result("test/nn/test_a.py::A::test_on", "passed", 0.5, True),
    Result("test/nn/test_a.py::A::test_off", "passed", 0.5, False),
    Result("test/test_b.py::B::test_1", "failed", 1, True, "off by 0.25", "trace", "VALUE"),
    Result("test/test_b.py::B::test_2[a 'b']", "failed", 1, True, "off by 17", "trace", "VALUE"),
    Result("test/test_b.py::B::test_text", "crashed", message=HOSTILE, details=HOSTILE),
    Result("test/test_b.py::B::test_limit", "failed", message="no kernel", simulator_limit=True),
    Result("test/test_c.py", "skipped", message="no GPU"),
]
RUN = Run(Setting("sim", True, "Ascend910B1", command=("torchgraft", "run")), TESTS)


def rendered(form, run=RUN):
    return "".join(render_run(run, form))


def test_results_come_back_as_they_were_stored(tmp_path):
    write_results(tmp_path / "results.json", RUN)
    assert read_results(tmp_path / "results.json") == RUN


@pytest.mark.parametrize(
    "text", ['{"version": 2}', '{"tests": [{"id": 1, "outcome": "passed"}]}', "[", '{"tests": [1]}']
)
def test_other_files_are_refused_by_name(tmp_path, text):
    (tmp_path / "odd.json").write_text(text)
    with pytest.raises(TorchgraftError, match=r"odd\.json"):
        read_results(tmp_path / "odd.json")


def test_failures_are_grouped_by_cause_with_the_limits_last():
    found = causes(RUN)
    assert [(len(cause.tests), cause.simulator_limit) for cause in found] == [
        (2, False),
        (1, False),
        (1, True),
    ]
    assert shlex.split(found[0].command) == ["torchgraft", "run", TESTS[2].id]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_each_form_counts_idle_passes_apart_and_says_that_it_is_simulated(form):
    assert "passed without touching the device" in rendered(form)
    assert "The device is simulated" in rendered(form)


def test_markdown_keeps_a_message_inside_its_code_span():
    assert "``` </script>" in rendered("markdown")


def test_junit_is_valid_and_never_green_for_an_incomplete_run():
    top = ElementTree.fromstring(rendered("junit").encode())
    assert (top.get("tests"), top.get("failures"), top.get("errors")) == ("7", "3", "1")
    assert len(top.findall(".//testcase/skipped")) == 1
    assert 'errors="1"' in rendered("junit", Run(RUN.setting, TESTS[:1], incomplete="killed"))


def test_compare(tmp_path):
    before = {"a": "passed", "b": "failed", "c": "passed", "d": "xfailed"}
    after = {"a": "crashed", "b": "passed", "d": "failed", "e": "passed"}
    for name, tests, suffix in (("old", before, "PRIVATEUSE1"), ("new", after, "NPU")):
        results = [Result(f"f.py::T{suffix}::{test}", outcome) for test, outcome in tests.items()]
        write_results(tmp_path / name / "results.json", Run(RUN.setting, results))
    report = as_json("report", "--compare", "old", "new", cwd=tmp_path, status=1)
    changes = {
        kind: [change["id"][-1] for change in found] for kind, found in report.items() if found
    }
    assert changes == {
        "newly_failing": ["a"],
        "newly_passing": ["b"],
        "vanished": ["c"],
        "added": ["e"],
    }
    torchgraft("report", "--compare", "old", "old", "--out", "same.md", cwd=tmp_path)
    assert "| Newly failing | 0 |" in (tmp_path / "same.md").read_text()


def test_shards_of_different_plans_are_not_merged(tmp_path):
    for index in (1, 2):
        setting = Setting("sim", True, shard=f"{index}/2", plan=str(index))
        write_results(tmp_path / f"results-shard-{index}-of-2.json", Run(setting, []))
    with pytest.raises(TorchgraftError, match="not shards of one run"):
        load_run([tmp_path])
