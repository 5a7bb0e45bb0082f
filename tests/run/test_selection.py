import pytest

from support import write
from torchgraft.report.compare import compare
from torchgraft.report.results import Result, Run, Setting
from torchgraft.run.import_effects import ImportSurvey
from torchgraft.run.selection import FileChoice
from torchgraft.workspace.selectors import Selector


@pytest.mark.parametrize("device", ["npu", "mlu", "my_chip2"])
@pytest.mark.parametrize("suffix", ["PRIVATEUSE1", None])
def test_a_selector_finds_the_variants_of_any_backend(device, suffix):
    owner = f"TestFoo{suffix or device.upper()}"
    wanted = [f"{owner}::test_x_{device}", f"{owner}::test_x_{device}_float32"]
    names = [*wanted, f"{owner}::test_xy_{device}", f"TestBar{device.upper()}::test_x_{device}"]
    choice = FileChoice([Selector("test_a.py", ("TestFoo", "test_x"))])
    assert choice.pick(names, device) == (wanted, [])


def test_a_class_that_torch_names_in_two_ways_has_not_vanished():
    def run(owner):
        setting = Setting("acme", False, device_type="mlu")
        return Run(setting, [Result(f"test_a.py::{owner}::test_x_mlu", "passed")])

    comparison = compare(run("TestFooPRIVATEUSE1"), run("TestFooMLU"))
    assert (comparison.vanished, comparison.added) == ([], [])


def test_a_remembered_survey_sees_a_file_that_has_changed(tmp_path):
    paths = [f"test_{number}.py" for number in range(20)]
    write(tmp_path, dict.fromkeys(paths, "import os"))
    assert not ImportSurvey(tmp_path, paths).needs_fresh_process(paths[0], None)
    write(tmp_path, {paths[0]: "import os\nos.environ['A'] = '1'"})
    survey = ImportSurvey(tmp_path, paths)
    assert [path for path in paths if survey.needs_fresh_process(path, None)] == paths[:1]
