import pytest

from support import write
from torchgraft.apis.specs import Spec
from torchgraft.apis.suites.repository import place_in, usual_header
from torchgraft.apis.suites.suite_files import own_path

META = "Meta Platforms, Inc. and affiliates"


@pytest.mark.parametrize(
    ("holders", "chosen"),
    [
        (["Other Co", "2024 Acme Ltd", "2025, Acme Ltd.", "2024 Acme Ltd"], "2024 Acme Ltd"),
        ([*[META] * 5, *["Acme Ltd"] * 3, *[""] * 9], "Acme Ltd"),
        ([META] * 4, ""),
        (["Other Co", "", "", ""], ""),
        (["Other Co", "Acme Ltd"] * 3, ""),
    ],
)
def test_the_notice_is_the_repositorys_own_or_none(tmp_path, holders, chosen):
    def notice(holder):
        return holder and f"# Copyright (c) {holder}\n"

    write(tmp_path, {f"test/d{n}/test_a.py": notice(h) + "x = 1\n" for n, h in enumerate(holders)})
    assert usual_header(tmp_path) == notice(chosen)


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("torch.Tensor.cdouble", "test_tensor_cdouble_api.py"),
        ("torch._functorch.config.patch", "functorch/test_config_patch_api.py"),
        ("torch._functorch.grad", "functorch/test_grad_api.py"),
        ("torch.autograd.Variable._execution_engine.queue_callback", "test_queue_callback_api.py"),
        ("torch.a.aot_export_joint_with_descriptors", "test_aot_export_joint_with_api.py"),
    ],
)
def test_a_file_has_a_short_name(tmp_path, api, path):
    (tmp_path / "test/functorch").mkdir(parents=True)
    assert place_in(tmp_path, Spec(api)) == tmp_path / "test" / path


def test_a_file_about_something_else_keeps_its_name(tmp_path):
    theirs = write(tmp_path, {"test_hub_api.py": "import torch\n"}) / "test_hub_api.py"
    assert own_path(Spec("torch.load"), theirs) != theirs
