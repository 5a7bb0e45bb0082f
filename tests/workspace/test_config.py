import pytest

from support import write
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.sync.init import init_workspace
from torchgraft.workspace.config import read_config
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.selectors import Selector

CONFIG = '# 配置\nrelease = "v2.8.0"\n[run]\ntimeout = 5\n'


@pytest.mark.parametrize(
    "data",
    [CONFIG.encode("utf-8-sig"), CONFIG.encode("utf-16"), CONFIG.replace("\n", "\r\n").encode()],
)
def test_a_config_as_people_save_it(tmp_path, data):
    (tmp_path / "c.toml").write_bytes(data)
    config = read_config(tmp_path / "c.toml")
    assert (config.release, config.timeout) == ("2.8.0", 5)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"relase = 'x'", "Did you mean release"),
        (b"version = 2", "version 2 of the config format"),
        (b"[releases.2.8.0]", "needs quotes"),
        (b"[run]\ntimeout = 0", "above 0"),
        (b"release = '../x'", "no release name"),
        (CONFIG.encode("gbk"), "line 1 is not UTF-8"),
    ],
)
def test_a_bad_config_is_named_with_its_cause(tmp_path, data, cause):
    (tmp_path / "c.toml").write_bytes(data)
    with pytest.raises(TorchgraftError, match=rf"c\.toml.*{cause}"):
        read_config(tmp_path / "c.toml")


def test_init_keeps_what_is_there(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    init_workspace(tmp_path, "v2.7.1", "conda-forge")
    assert Workspace.require(tmp_path / "adapters").release().config.source == "conda-forge"
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n/build/")
    with pytest.raises(TorchgraftError, match="exists already"):
        init_workspace(tmp_path)


def test_a_profile_of_ones_own_extends_a_built_in_one(tmp_path):
    (tmp_path / "mine.toml").write_text("extends = 'npu'\n[chips]\nX = ['Ascend9']")
    profile = load_profile("mine", tmp_path)
    assert (profile.collectives, profile.chip_names("Ascend950")) == ("hccl", {"Ascend950", "X"})


@pytest.mark.parametrize(
    ("text", "covers"),
    [
        ("test/nn/", True),
        ("test\\nn\\test_a.py", True),
        ("test/**/test_?.py", True),
        ("test/n", False),
    ],
)
def test_selectors(text, covers):
    assert Selector.parse(text).covers_file("test/nn/test_a.py") == covers


def test_a_version_with_a_letter_for_a_digit_is_refused_before_any_download(tmp_path):
    write(tmp_path, {"torchgraft.toml": 'release = "2.8.0"\n[releases."2.8.x"]\nsource = "a"\n'})
    workspace = Workspace.require(tmp_path)
    assert [workspace.release(name).name for name in ("2.8.1", "2.8.x")] == ["2.8.1", "2.8.x"]
    with pytest.raises(TorchgraftError, match=r"no release 2\.8\.O\. Did you mean"):
        workspace.release("2.8.O")
