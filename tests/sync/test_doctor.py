import sys

from support import as_json, torchgraft, write


def missing(*arguments, **options):
    checks = as_json("doctor", *arguments, status=1, **options)["checks"]
    return {c["name"]: f"{c['detail']} {c['fix']}" for c in checks if c["status"] == "missing"}


def test_a_sound_workspace_lacks_nothing(sample):
    shown = torchgraft("doctor", cwd=sample).stdout
    assert "has torch 2.8.0" in shown
    assert "the simulator builds and loads" in shown


def test_it_builds_no_interpreter(tmp_path):
    torchgraft("init", "--source", "conda-forge", cwd=tmp_path)
    shown = torchgraft("doctor", cwd=tmp_path, env={"TORCHGRAFT_CACHE": str(tmp_path / "c")}).stdout
    assert "interpreter: not built" in shown
    assert not list((tmp_path / "c").glob("envs/*"))


def test_each_lack_is_named_with_its_cure(sample):
    write(sample, {"adapters/bad.toml": "[[adapt]]\ntest = 'test'\n"})
    found = missing("--python", sys.executable, cwd=sample, env={"PATH": ""})
    assert "apt install git" in found["git"]
    assert "g++" in found["C++ compiler"]
    assert "line 2: unknown key 'test'. Did you mean tests" in found["workspace"]
    assert "has no torch" in found["interpreter"]


def test_hardware_that_is_not_there_is_named(sample):
    assert "Install torch_npu" in missing("--backend", "npu", cwd=sample)["backend npu"]
