import ast

import pytest
from pyflakes.checker import Checker

from support import as_json, outcomes, torchgraft, write
from torchgraft.apis.render import render
from torchgraft.apis.specs import read_specs
from torchgraft.errors import TorchgraftError

PATCH = "torch._functorch.config.patch"


def test_the_shipped_suites_pass_and_need_no_torchgraft(tmp_path, newest_python):
    torchgraft("api", "generate", "--python", newest_python, "--out", "suites", cwd=tmp_path)
    for suite in (tmp_path / "suites").iterdir():
        assert "torchgraft" not in suite.read_text()
        assert Checker(ast.parse(suite.read_text())).messages == []
    found = outcomes(as_json("run", "--tree", "suites", "--python", newest_python, cwd=tmp_path))
    assert len(found) >= 23
    assert set(found.values()) == {"passed"}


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
