import pickle

import pytest

from torchgraft.backends.profile import load_profile
from torchgraft.backends.vocabulary import built_in_vocabulary, load_vocabulary
from torchgraft.errors import TorchgraftError

MLU = 'device_type = "mlu"\nimport = "torch_mlu"\ncollectives = "cncl"\n'


def folder_with(tmp_path, **profiles):
    for name, text in profiles.items():
        (tmp_path / f"{name}.toml").write_text(text)
    return tmp_path


def test_with_no_backend_named_every_built_in_one_is_known():
    vocabulary = load_vocabulary()
    assert vocabulary == built_in_vocabulary()
    assert vocabulary.target_types == ("npu", "mps", "xpu")
    assert vocabulary.collectives == ("nccl", "hccl", "xccl")
    assert vocabulary.accelerators["xpu"].allow_argument == "allow_xpu"
    assert vocabulary.cuda_flags["TEST_MULTIGPU"] == 2


def test_a_device_type_is_enough_for_the_usual_names(tmp_path):
    vocabulary = load_vocabulary(folder=folder_with(tmp_path, mlu=MLU))
    assert {"TEST_MLU", "torch.mlu.is_available"} <= vocabulary.other_availability
    assert all(map(vocabulary.target_word.search, ["onlyMLU", "requires_cncl", "requires_mlu"]))
    assert "mlu" in vocabulary.move_methods and "torch_mlu" in vocabulary.vendor_packages
    assert built_in_vocabulary().target_named("mlu") is None


def test_the_chosen_backend_is_first_and_may_be_a_path(tmp_path):
    assert load_vocabulary("xpu").target_types == ("xpu", "npu", "mps")
    assert load_vocabulary("cpu") == load_vocabulary("sim") == load_vocabulary()
    path = folder_with(tmp_path, mlu=MLU) / "mlu.toml"
    assert load_vocabulary(str(path)).target_types[0] == "mlu"


def test_a_workspace_adds_a_cuda_gate_and_keeps_the_built_in_ones(tmp_path):
    text = 'extends = "cuda"\n[gate_decorators]\nneeds_cards = 4\n'
    vocabulary = load_vocabulary("cuda", folder_with(tmp_path, ours=text))
    assert vocabulary.cuda_decorators == built_in_vocabulary().cuda_decorators | {"needs_cards": 4}
    assert vocabulary.decorator_needs_cuda("needs_cards")
    assert vocabulary.cuda_word.search("@needs_cards")


def test_another_device_type_does_not_inherit_names(tmp_path):
    folder = folder_with(tmp_path, mlu=f'extends = "xpu"\n{MLU}', mine='extends = "xpu"')
    assert load_profile("mlu", folder).allow_argument is None
    assert load_profile("mine", folder).allow_argument == "allow_xpu"


@pytest.mark.parametrize(
    "statement",
    [
        "import torch_mlu.migrate",
        "from torch_mlu import migrate",
        "from torch_mlu.migrate import on",
    ],
)
def test_a_redirect_counts_however_it_is_imported(tmp_path, statement):
    folder = folder_with(tmp_path, mlu=f'{MLU}redirects = ["torch_mlu.migrate"]')
    assert load_vocabulary(folder=folder).redirects_cuda(statement.encode())


def test_it_survives_pickling_after_use():
    vocabulary = load_vocabulary(version=(2, 13))
    assert vocabulary.redirects_cuda(b"from torch_npu.contrib import transfer_to_npu\n")
    copy = pickle.loads(pickle.dumps(vocabulary))
    assert copy == vocabulary and hash(copy) == hash(vocabulary)
    assert not copy.redirects_cuda(b"# from torch_npu.contrib import transfer_to_npu\n")
    assert copy.release_has("onlyAccelerator")
    assert not built_in_vocabulary().release_has("onlyAccelerator")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("x.is_npu", True),
        ("onlyNPU", True),
        ("skipIfXpu", True),
        ("input", False),
        ("INPUT", False),
        ("json.dumps(x)", False),
    ],
)
def test_a_device_type_inside_another_word_is_no_device(text, found):
    assert bool(built_in_vocabulary().target_word.search(text)) == found


@pytest.mark.parametrize(
    ("gate", "cause"),
    [("a = 0", "at least 1 device"), ('"m.a" = 1', "no Python name"), ('a = "1"', "a must be")],
)
def test_a_bad_gate_is_refused_with_its_line(tmp_path, gate, cause):
    with pytest.raises(TorchgraftError, match=rf"mlu.toml.*line 5.*{cause}"):
        load_vocabulary(folder=folder_with(tmp_path, mlu=f"{MLU}[gate_flags]\n{gate}\n"))
