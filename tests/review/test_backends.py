"""A mistake is reported alike, whichever accelerator the patch is written for."""

from dataclasses import replace

import pytest

from check_examples import PATH, examples, for_device, patch_of
from support import as_json, torchgraft, write
from torchgraft.review.engine import review_input, review_inputs
from torchgraft.review.inputs import Input
from torchgraft.review.setting import review_vocabulary
from torchgraft.workspace.layout import Workspace

MLU = """\
device_type = "mlu"
import = "torch_mlu"
collectives = "cncl"
redirects = ["torch_mlu.contrib.transfer_to_mlu"]
"""
GATE_STAYS = " @requires_cuda\n def test_a():\n-    torch.ones(1).cuda()\n+    torch.ones(1).npu()"
CASES = [
    pytest.param(case, id=f"{check.name}-{number}")
    for check, cases in examples()
    for number, case in enumerate(cases)
]


def workspace_with(root, profiles, config=""):
    files = {f"backends/{name}.toml": text for name, text in profiles.items()}
    return Workspace.find(write(root, {"torchgraft.toml": f"version = 1\n{config}", **files}))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return workspace_with(tmp_path_factory.mktemp("workspace"), {"mlu": MLU})


def findings(tmp_path, diff, device, vocabulary=None, lang="en"):
    before, patch = patch_of(diff, device)
    upstream = write(tmp_path, {PATH: before})
    return review_input(Input("x.patch", patch), upstream, lang, vocabulary).findings


def checks(*arguments):
    return [each.check for each in findings(*arguments)]


def respelt(finding, device):
    fields = ("message", "trigger", "suggestion", "code", "machine")
    texts = {name: getattr(finding, name) for name in fields if getattr(finding, name)}
    return replace(finding, fingerprint="", **{n: for_device(t, device) for n, t in texts.items()})


@pytest.mark.parametrize("device", ["xpu", "mlu"])
@pytest.mark.parametrize("case", CASES)
def test_every_example_gets_the_findings_that_it_gets_for_npu(tmp_path, workspace, case, device):
    # The backend need be named only where the patch does not name it.
    is_named = for_device(case.diff, device) != case.diff
    vocabulary = review_vocabulary(workspace, None if is_named else device)
    if device == "xpu" and "transfer_to_npu" in case.diff:  # which has no such module
        assert checks(tmp_path, case.diff, device, vocabulary) == ["gate-mismatch"]
        return
    for lang in ("en", "zh"):
        for_npu = findings(tmp_path, case.diff, "npu", lang=lang)
        found = findings(tmp_path, case.diff, device, vocabulary, lang)
        assert [replace(each, fingerprint="") for each in found] == [
            respelt(each, device) for each in for_npu
        ]


def test_with_no_backend_named_the_built_in_ones_are_known_and_no_others(tmp_path):
    assert checks(tmp_path, GATE_STAYS, "xpu") == ["gate-mismatch"]
    assert checks(tmp_path, GATE_STAYS, "mlu") == []


def test_a_profile_may_be_named_by_its_path(tmp_path, workspace):
    vocabulary = review_vocabulary(None, str(workspace.profiles / "mlu.toml"))
    assert checks(tmp_path, GATE_STAYS, "mlu", vocabulary) == ["gate-mismatch"]


def test_the_vocabulary_reaches_every_worker(tmp_path, workspace):
    before, patch = patch_of(GATE_STAYS, "mlu")
    inputs = [Input(f"{number}.patch", patch) for number in range(8)]
    upstream = write(tmp_path, {PATH: before})
    review = review_inputs(inputs, upstream, vocabulary=review_vocabulary(workspace))
    assert [each.check for each in review.findings] == ["gate-mismatch"] * 8


def test_another_backends_skip_does_not_open_the_gate(tmp_path):
    diff = f" from helpers import skipIfXpu\n @skipIfXpu\n{GATE_STAYS}"
    assert checks(tmp_path, diff, "npu") == ["gate-mismatch"]


def test_a_patch_that_also_removes_a_skip_is_still_for_that_backend(tmp_path):
    diff = f" from helpers import skipIfXpu\n-@skipIfXpu\n{GATE_STAYS}"
    assert checks(tmp_path, diff, "xpu") == ["gate-mismatch"]


def test_one_patch_may_be_for_two_backends(tmp_path):
    second = for_device(GATE_STAYS, "xpu").replace("test_a", "test_b")
    assert checks(tmp_path, f"{GATE_STAYS}\n{second}", "npu") == ["gate-mismatch"] * 2


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_a_vendors_package_must_be_imported(workspace, lang):
    def messages(device):
        given = Input(PATH, f"import torch\ntorch.ones(1).{device}()\n".encode())
        review = review_input(given, None, lang, review_vocabulary(workspace))
        return [each.message for each in review.findings]

    (for_npu,) = messages("npu")
    assert "NPU" in for_npu and "`torch_npu`" in for_npu
    assert messages("mlu") == [for_device(for_npu, "mlu")]
    assert messages("xpu") == []  # it is built into torch


def test_a_baseline_holds_whichever_backend_is_configured(tmp_path):
    diff = (
        " def test_a(self, device):\n+    assert x.device.type == device\n     pass\n"
        " instantiate_device_type_tests(TestA, globals())"
    )
    configured = workspace_with(tmp_path / "workspace", {}, 'backend = "xpu"')
    (for_npu,) = findings(tmp_path, diff, "npu")
    (for_xpu,) = findings(tmp_path, diff, "npu", review_vocabulary(configured))
    assert '"npu:0"' in for_npu.message and '"xpu:0"' in for_xpu.message
    assert for_npu.fingerprint == for_xpu.fingerprint == "6a46e43285d03c91d805"  # as released


def test_a_new_gate_is_added_in_one_place_for_review_and_adapt(tmp_path):
    gated = GATE_STAYS.replace("requires_cuda", "needs_a_card")
    before, patch = patch_of(f" from helpers import needs_a_card\n{gated}")
    write(tmp_path, {f"upstream_tests/ours/{PATH}": before, "x.patch": patch})
    write(tmp_path, {"torchgraft.toml": 'release = "ours"'})

    def checks_and_adapted_patch():
        review = as_json("review", "x.patch", "--fail-on", "never", cwd=tmp_path)
        torchgraft("adapt", cwd=tmp_path)
        adapted = tmp_path / f"patches/ours/{PATH}.patch"
        text = adapted.read_text() if adapted.exists() else ""
        return [each["check"] for each in review["findings"]], text

    found, adapted = checks_and_adapted_patch()
    assert found == [] and "+@requires_accelerator" not in adapted
    profile = 'extends = "cuda"\n[gate_decorators]\nneeds_a_card = 1\n'
    write(tmp_path, {"backends/ours.toml": profile})
    found, adapted = checks_and_adapted_patch()
    assert found == ["gate-mismatch"] and "+@requires_accelerator" in adapted


def test_no_argument_is_suggested_that_the_release_lacks(tmp_path):
    diff = "+device = torch.accelerator.current_accelerator()"
    assert checks(tmp_path, diff, "npu", review_vocabulary(None, release="2.7.1")) != []
    assert checks(tmp_path, diff, "npu", review_vocabulary(None, release="2.6.0")) == []
