import ast
import inspect
import json
import subprocess
import sys
from pkgutil import resolve_name

import pytest

from reference_page import commands
from support import as_json, write
from torchgraft import Listener, Project, TorchgraftError
from torchgraft.ids import TestId
from torchgraft.report.results import Outcome

# These only change what is printed.
DISPLAY_FLAGS = ("--format", "--left", "--left-out")
# These have methods of their own, as `matrix_join`.
OTHER_METHODS = {"matrix": ("--join", "--compare")}
RENAMED = {
    "--dtype": "dtypes",
    "-k": "keyword",
    "--fault": "faults",
    "--from": "from_",
    "--import": "import_",
    "--continue": "continue_",
    "--names": "names_file",
}
FAILING = """
    import torch

    def test_floor():
        assert torch.tensor([1.5], device="npu").floor().item() == 1

    def test_ceil():
        assert torch.tensor([1.5], device="npu").ceil().item() == 2
"""


@pytest.mark.parametrize("verb", [name for name, _ in commands() if name != "merge-driver"])
def test_each_flag_is_a_keyword_argument(verb):
    arguments = inspect.signature(getattr(Project, verb.replace(" ", "_"))).parameters
    for flag in dict(commands())[verb].params:
        spelt = flag.opts[-1]
        if spelt.startswith("-") and spelt not in (*DISPLAY_FLAGS, *OTHER_METHODS.get(verb, ())):
            argument = arguments[RENAMED.get(spelt, spelt[2:].replace("-", "_"))]
            assert (argument.default is argument.empty) == flag.required, spelt


def test_each_method_is_declared_with_the_result_of_its_function():
    for name, declared in inspect.get_annotations(Project).items():
        work = ast.parse(inspect.getsource(resolve_name(f"torchgraft.{vars(Project)[name].work}")))
        assert declared == f"Verb[{ast.unparse(work.body[0].returns)}]"


def test_importing_it_loads_none_of_the_engine():
    script = "import sys; from torchgraft import Project; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("torchgraft.")} == {
        *("errors", "listener", "options", "project", "verb", "version")
    }


def test_a_job_works_from_another_folder_and_prints_nothing(sample, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    project = Project(sample)
    project.fetch("sample-1")
    assert not project.adapt(release="sample-1", check=True).ok
    assert project.adapt(release="sample-1").ok
    assert project.apply(release="sample-1").ok
    opened = project.edit("test/test_rounding.py", no_editor=True, release="sample-1")
    opened.file.write_text(opened.file.read_text() + "# mine\n")
    assert project.refresh(opened.file, reason="why", release="sample-1").ok
    states = project.status(release="sample-1").files
    assert [(each.status, each.detail) for each in states] == [("edited", "why")]
    assert project.upgrade(from_="sample-1", to="sample-2").ok
    assert any("# mine" in each.read_text() for each in sample.glob("patches/sample-2/**/*.patch"))
    review = project.review(release="sample-2")
    assert review.ok
    assert review.files
    assert not review.alone
    assert capfd.readouterr() == ("", "")


def test_a_run_is_repeated_from_its_results(tmp_path, python):
    class Watcher(Listener):
        def __init__(self):
            self.warnings = []

        def warn(self, warnings):
            self.warnings += warnings

    write(tmp_path, {"tree/test_a.py": FAILING, "own.toml": 'extends = "sim"\n'})
    project, out = Project(tmp_path, watcher := Watcher()), tmp_path / "out"
    first = project.run(
        "test_a.py::test_floor",
        tree=tmp_path / "tree",
        python=python,
        backend=str(tmp_path / "own.toml"),
        faults="floor=values",
        release="2.7.1",
        timeout=77,
        out=out,
    )
    assert [(t.test_id, t.outcome) for t in first.tests] == [
        (TestId("test_a.py", ("test_floor",)), Outcome.FAILED)
    ]
    assert "THE TESTS ARE OF PYTORCH 2.7.1" in watcher.warnings[0]
    assert "test_floor" in project.report(out, format="markdown").text

    again = as_json("run", "--repeat", out, cwd="/", status=1)
    assert [(t["id"], t["outcome"]) for t in again["tests"]] == [
        ("test_a.py::test_floor", "failed")
    ]
    assert again["recipe"] == json.loads(first.stored.read_text())["recipe"]
    assert again["recipe"]["timeout"] == 77

    # A flag can be taken back, on the command line and from Python.
    assert as_json("run", "--repeat", out, "--without", "fault", "--out", "ok", cwd=tmp_path)["ok"]
    strict = project.run(repeat=out, no_fallback=True, retries=1, out=tmp_path / "strict")
    lenient = project.run(repeat=strict.stored, no_fallback=False, retries=0)
    assert (lenient.setting.recipe.no_fallback, lenient.setting.recipe.retries) == (False, 0)

    # As an earlier release wrote them. Their command says enough.
    del again["recipe"]
    write(tmp_path, {"old/results.json": json.dumps(again)})
    old = project.run(repeat=tmp_path / "old")
    assert {t.test_id.test: t.outcome for t in old.tests} == {
        "test_floor": "failed",
        "test_ceil": "passed",
    }


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda project: project.adapt(), "No torchgraft.toml in"),
        (lambda project: project.run(), "or pass --tree"),
        (lambda project: project.run(jobs=0), "jobs must be above 0"),
        (lambda project: project.run(repeat="r", without="falt"), "Did you mean fault"),
        (lambda project: project.matrix(devices=17), "devices must be at most 16"),
        (lambda project: project.review("a.patch", lang="de"), "Choose from: en, zh"),
        (lambda project: project.report(format="pdf"), "format is 'pdf'"),
    ],
)
def test_bad_arguments_raise(tmp_path, call, said):
    with pytest.raises(TorchgraftError, match=said):
        call(Project(tmp_path))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a.py", ()),
        ("a.py::test_x", ("test_x",)),
        ("a.py::Outer::Inner::test_x", ("Outer", "Inner", "test_x")),
        ("a.py::TestA::test_x[aten::add]", ("TestA", "test_x[aten::add]")),
    ],
)
def test_an_id_is_split_and_joined_again(text, names):
    assert TestId.parse(text) == TestId("a.py", names)
    assert str(TestId.parse(text)) == text
