import ast

import pytest
from pyflakes.checker import Checker

from support import as_json, outcomes, torchgraft, write
from torchgraft.apis.render import render
from torchgraft.apis.specs import read_specs
from torchgraft.apis.values import read_values
from torchgraft.errors import TorchgraftError
from torchgraft.workspace.layout import shipped_specs

PATCH = "torch._functorch.config.patch"
# One worker, as each would import torch's table of ops.
RUN = ("run", "--tree", "suites", "-j", "1")


def test_the_shipped_suites_pass_and_need_no_torchgraft(tmp_path, newest_python):
    torchgraft("api", "generate", "--python", newest_python, "--out", "suites", cwd=tmp_path)
    for suite in (tmp_path / "suites").iterdir():
        assert "torchgraft" not in suite.read_text()
        assert Checker(ast.parse(suite.read_text())).messages == []
    found = as_json(*RUN, "--python", newest_python, cwd=tmp_path)["tests"]
    assert len({test["id"].partition("::")[0] for test in found}) == len(
        read_specs(shipped_specs())
    )
    assert {test["outcome"] for test in found} == {"passed"}


def test_an_absent_api_gets_no_file_and_a_hand_edit_stays(tmp_path, python):
    joint = "torch._functorch.aot_autograd.aot_compile_joint_with_descriptors"
    arguments = ("api", "generate", PATCH, joint, "--python", python, "--out", ".")
    assert [api["status"] for api in as_json(*arguments, cwd=tmp_path)["apis"]] == [
        "generated",
        "absent",
    ]
    (suite,) = tmp_path.iterdir()
    suite.write_text(suite.read_text() + "# mine\n")
    assert as_json(*arguments, cwd=tmp_path)["apis"][0]["status"] == "kept"
    assert suite.read_text().endswith("# mine\n")


def test_text_from_a_spec_stays_text(tmp_path):
    key = '"\nimport os {{ 7 * 7 }} \\'
    write(
        tmp_path,
        {
            "a.toml": f"api = '{PATCH}'\nfamily = 'config-patch'\n[values]\nother_key = 'b'\nkey = '''{key}'''"
        },
    )
    constants = ast.walk(ast.parse(render(read_specs(tmp_path)[PATCH])))
    assert key in [node.value for node in constants if isinstance(node, ast.Constant)]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("api = 'os.system(1)'\nfamily = 'x'", "no API name"),
        (f"api = '{PATCH}'\nfamily = 'config-pach'", "Did you mean config-patch"),
        (f"api = '{PATCH}'\nfamily = 'config-patch'", "key"),
    ],
)
def test_a_bad_spec_is_named(tmp_path, spec, message):
    write(tmp_path, {"a.toml": spec})
    with pytest.raises(TorchgraftError, match=rf"a\.toml.*{message}"):
        render(read_specs(tmp_path)[PATCH])


# The family of each, and where its inputs come from.
INFERRED = {
    "torch.Tensor.scatter_": ("function", "OpInfo"),
    "torch.nn.BatchNorm1d": ("module", "ModuleInfo"),
    "torch.nn.PixelShuffle": ("module", "docstring"),
    "torch.native_channel_shuffle": ("function", "OpInfo"),
    "torch.dropout": ("function", "signature"),
    "torch.batch_norm": ("function", "signature"),
    "torch.func.vjp": ("transform", "template"),
    "torch._dynamo.config.patch": ("config-patch", "its config"),
}


@pytest.fixture(scope="module")
def inferred(tmp_path_factory, python):
    folder = tmp_path_factory.mktemp("inferred")
    write(folder, {"licence.txt": "Copyright 示例\n\nimport os\n"})
    flags = ("--python", python, "--out", "suites", "--header", "licence.txt")
    return folder, flags, as_json("api", "generate", *INFERRED, *flags, cwd=folder)["apis"]


def test_with_no_spec_the_family_and_the_inputs_are_found(inferred):
    assert {api["api"]: (api["family"], api["inputs"]) for api in inferred[2]} == INFERRED


def test_each_inferred_suite_has_shown_that_it_can_fail(inferred):
    assert all(api["gutted"]["no effect"] for api in inferred[2])


def test_inferred_suites_pass_on_the_device(inferred, python):
    report = as_json(*RUN, "--python", python, cwd=inferred[0])
    assert {test["outcome"] for test in report["tests"]} == {"passed"}
    on_device = {test["id"].partition("::")[0] for test in report["tests"] if test["used_device"]}
    assert len(on_device) == len(INFERRED)
    assert {test["id"].rpartition("::")[2] for test in report["tests"]} >= {
        "test_values_float16",
        "test_gradient_complex64",
        "test_double_backward_float32",
        "test_empty_float32",
        "test_non_contiguous_float32",
        "test_wrong_shapes_raise_float32",
        "test_documented_errors",
        "test_distribution_float32",
        "test_slope_float32",
    }


def test_each_kind_of_fault_fails_the_suite_that_meets_it(inferred, python):
    faults = {
        "pixel_shuffle=gradient": "test_nn_pixelshuffle.py::*::test_gradient_float32",
        "scatter_=values": "test_tensor_scatter_inplace.py::*::test_values_int64",
        "native_batch_norm=dtype": "test_batch_norm.py::*::test_values_float32",
        "native_channel_shuffle=cpu": "test_native_channel_shuffle.py::*::test_values_float32",
        "native_dropout=values": "test_dropout.py::*::test_distribution_float32",
    }
    flags = [f"--fault={fault}" for fault in faults]
    arguments = (*RUN, "--python", python, *flags, *faults.values())
    report = as_json(*arguments, cwd=inferred[0], status=1)
    assert [test["outcome"] for test in report["tests"]] == ["failed"] * len(faults)


def test_narrow_faults_fail_the_tests_of_varied_inputs(inferred, python):
    faults = {
        "scatter_=input@nan": "test_tensor_scatter_inplace.py::*::test_special_values_float32",
        "native_batch_norm=values@offset": "test_nn_batchnorm1d.py::*::test_non_contiguous_float32",
        "pixel_shuffle=tail@size:16": "test_nn_pixelshuffle.py::*::test_large_float32",
    }
    flags = [f"--fault={fault}" for fault in faults]
    report = as_json(*RUN, "--python", python, *flags, *faults.values(), cwd=inferred[0], status=1)
    assert [test["outcome"] for test in report["tests"]] == ["failed"] * len(faults)


def test_a_suite_turns_tf32_off_while_it_runs(inferred, python):
    script = (
        "import torch, test_dropout as suite\n"
        "test = suite.TestDropout('test_same_seed_float32')\n"
        "for step in (test.setUp, test.doCleanups): step(); print(torch.backends.cudnn.allow_tf32)"
    )
    done = torchgraft("exec", "--python", python, "--", "-c", script, cwd=inferred[0] / "suites")
    assert done.stdout.split() == ["False", "True"]


def test_a_wrong_gradient_of_a_random_api_is_caught(inferred, python):
    flags = ("--fault=native_dropout=gradient", "test_dropout.py::*::test_slope_float32")
    report = as_json(*RUN, "--python", python, *flags, cwd=inferred[0], status=1)
    assert [test["outcome"] for test in report["tests"]] == ["failed"]


def test_inferred_suites_are_clean_and_carry_the_licence_as_a_comment(inferred):
    for suite in (inferred[0] / "suites").iterdir():
        if suite.suffix == ".py":
            text = suite.read_text()
            assert text.startswith("# Copyright 示例\n#\n# import os\n")
            assert "torchgraft" not in text
            assert Checker(ast.parse(text)).messages == []


@pytest.mark.slow
def test_a_new_machine_generates_the_same_bytes(inferred, tmp_path):
    folder, flags, _ = inferred
    suite = folder / "suites/test_batch_norm.py"
    before = suite.read_bytes()
    suite.unlink()
    env = {"TORCHGRAFT_CACHE": str(tmp_path)}
    torchgraft("api", "generate", "torch.batch_norm", *flags, cwd=folder, env=env)
    assert suite.read_bytes() == before


@pytest.mark.slow
def test_where_no_test_can_be_made_a_spec_is_left_to_fill_in(tmp_path, python):
    name = "torch_npu.npu_format_cast"
    arguments = ("api", "generate", name, "--python", python, "--out", ".")
    (vendors,) = as_json(*arguments, cwd=tmp_path, status=1)["apis"]
    assert vendors["status"] == "needs-spec"
    assert not list(tmp_path.glob("*.py"))

    spec = tmp_path / vendors["spec"]
    filled = spec.read_text().replace(
        "calls = []", 'calls = ["make(2, 3), 2"]\nchips = "Ascend910B"'
    )
    spec.write_text(filled.replace('reference = ""', 'reference = "lambda x: x.clone()"'))
    assert "takes 1 positional" in as_json(*arguments, cwd=tmp_path, status=1)["apis"][0]["reason"]
    spec.write_text(filled.replace('reference = ""', 'reference = "lambda x, _: x.clone()"'))
    assert as_json(*arguments, cwd=tmp_path)["apis"][0]["status"] == "generated"
    run = ("run", "--tree", ".", "--python", python)
    assert set(outcomes(as_json(*run, cwd=tmp_path)).values()) == {"passed"}
    other_chip = as_json(*run, "--chip", "Ascend310P3", cwd=tmp_path, status=1)
    assert set(outcomes(other_chip).values()) == {"skipped"}


def test_a_misspelt_name_gets_near_ones(tmp_path, python):
    arguments = ("api", "generate", "torch.nn.Linaer", "--python", python, "--out", ".")
    assert "torch.nn.Linear" in torchgraft(*arguments, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("dtypse = []", "line 3: unknown key 'dtypse'. Did you mean dtypes"),
        ("dtypes = ['flaot32']", "line 3: .*Did you mean float32"),
        ("calls = ['1); import os; print(1']", "line 3: .*no Python expression"),
        ("calls = ['1) or print(1']", "line 3: .*not the arguments of one call"),
        ("reference = 'import os'", "line 3: .*no Python expression"),
    ],
)
def test_bad_values_are_named(tmp_path, values, message):
    write(tmp_path, {"a.toml": f"api = 'torch.add'\n[values]\n{values}"})
    with pytest.raises(TorchgraftError, match=rf"a\.toml.*{message}"):
        read_values(read_specs(tmp_path)["torch.add"])


def test_a_test_of_ones_own_stays_although_it_fails_on_the_cpu(tmp_path, python):
    template = """
        {% extends "function.py.j2" %}
        {% block own_tests %}

            def test_on_the_npu(self):
                self.assertEqual(device_type, "npu")
        {% endblock %}
    """
    spec = "api = 'torch.dropout'\nfamily = 'mine'\n[values]\ninfer = true\ndtypes = ['float32']"
    write(tmp_path / "specs", {"templates/mine.py.j2": template, "a.toml": spec})
    torchgraft(
        "api", "generate", "--specs", "specs", "--python", python, "--out", ".", cwd=tmp_path
    )
    assert "def test_on_the_npu" in (tmp_path / "test_dropout.py").read_text()
