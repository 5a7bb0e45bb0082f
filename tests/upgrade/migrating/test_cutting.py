"""Which hand edits are dropped, and what stays of the others."""

from textwrap import indent

import pytest

from hand_patches import IMPORTS, RELEASE, in_a_class, marked, migrate, write_set
from support import write
from torchgraft.patching.diffs.writer import make_diffs

FILE = "test/test_a.py"
GATE = '@unittest.skipIf(not TEST_CUDA, "no CUDA")'

DROPPED = {
    "the device's name": f"""
        -{GATE}
        +@unittest.skipIf(not torch.npu.is_available(), "no NPU")
         def test_a(self):
        -    x = torch.ones(2, device="cuda").cuda()
        +    x = torch.ones(2, device='npu').npu()
             self.assertEqual(x.sum(), 2)
        """,
    "a gate in a comment": f"""
        -{GATE}
        +# {GATE}
         def test_a(self):
             self.assertEqual(torch.ones(2).cuda().sum(), 2)
        """,
    "names after the device": f"""
         {GATE}
        -def test_a_cuda(self):
        -    x_cuda = torch.ones(2).cuda()
        -    self.assertEqual(x_cuda.sum(), 2)
        +def test_a_npu(self):
        +    x_npu = torch.ones(2).npu()
        +    self.assertEqual(x_npu.sum(), 2)
        """,
    "moves": """
         def test_a(self):
             layer = torch.nn.Linear(2, 2)
        +    layer.npu()
        -    x = torch.ones(2) + torch.zeros(2) + torch.rand(2)
        +    x = (
        +        torch.ones(2).npu() + torch.zeros(2, device="npu") + torch.rand(2).to("npu")
        +    )
             self.assertEqual(layer(x).shape, (2,))
        """,
}


@pytest.mark.parametrize("name", DROPPED)
def test_what_the_rules_do_in_other_words_is_dropped(tmp_path, name):
    done = migrate(tmp_path, {FILE: in_a_class(DROPPED[name])}, move=True)
    assert done.verdicts == ["rules"]
    assert "npu" not in done.text()
    assert "device_type" in done.text()


KEPT = {
    "a tolerance, in a line that names the device": (
        f"""
         {GATE}
         def test_a(self):
        -    self.assertEqual(torch.ones(2).cuda().sum(), 2, atol=1e-6, rtol=0)
        +    self.assertEqual(torch.ones(2).npu().sum(), 2, atol=1e-2, rtol=0)
        """,
        [
            "-self.assertEqual(torch.ones(2).to(device_type).sum(), 2, atol=1e-6, rtol=0)",
            "+self.assertEqual(torch.ones(2).to(device_type).sum(), 2, atol=1e-2, rtol=0)",
        ],
    ),
    "a value, in a line that is moved": (
        """
         def test_a(self):
        -    x = torch.ones(2000)
        +    x = torch.ones(2).npu()
             self.assertTrue(x.all())
        """,
        ["-x = torch.ones(2000, device=device_type)", "+x = torch.ones(2, device=device_type)"],
    ),
    "a skip, with its comment": (
        f"""
        +# The chip hangs.
        +@unittest.skip("hangs")
         {GATE}
         def test_a(self):
        -    self.assertTrue(torch.ones(2).cuda().all())
        +    self.assertTrue(torch.ones(2).npu().all())
        """,
        ["+# The chip hangs.", '+@unittest.skip("hangs")'],
    ),
    "a decorator that is no gate": (
        """
        -@unittest.skipIf(TEST_CUDA, "slow")
        +# @unittest.skipIf(TEST_CUDA, "slow")
         def test_a(self):
             self.assertTrue(1)
        """,
        ['-@unittest.skipIf(TEST_CUDA, "slow")'],
    ),
    "a comma that makes a tuple": (
        """
         def test_a(self):
        -    self.assertTrue((0))
        +    self.assertTrue((0,))
        """,
        ["-self.assertTrue((0))", "+self.assertTrue((0,))"],
    ),
    "the device's name, in a test that the rules leave": (
        f"""
        -{GATE}
         def test_a(self):
        -    torch.cuda._sleep(torch.ones(2).cuda().numel())
        +    torch.npu._sleep(torch.ones(2).npu().numel())
        """,
        [
            f"-{GATE}",
            "-torch.cuda._sleep(torch.ones(2).cuda().numel())",
            "+torch.npu._sleep(torch.ones(2).npu().numel())",
        ],
    ),
    "a new name that a remaining line reads": (
        f"""
         {GATE}
         def test_a(self):
        -    x_cuda = torch.ones(2).cuda()
        +    x_npu = torch.ones(2).npu()
        +    self.assertTrue(x_npu.all())
        """,
        [
            "-x_cuda = torch.ones(2).to(device_type)",
            "+x_npu = torch.ones(2).npu()",
            "+self.assertTrue(x_npu.all())",
        ],
    ),
    "a move, beside a new CPU tensor": (
        """
         def test_a(self):
        -    x = torch.ones(2)
        +    x = torch.ones(2).npu()
        +    self.assertEqual(x.cpu() + torch.ones(2), [2, 2])
        """,
        [
            "-x = torch.ones(2)",
            "+x = torch.ones(2).npu()",
            "+self.assertEqual(x.cpu() + torch.ones(2), [2, 2])",
        ],
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_the_rules_do_not_do_stays(tmp_path, name):
    patch, edits = KEPT[name]
    done = migrate(tmp_path, {FILE: in_a_class(patch)}, move=True)
    assert (done.verdicts, done.edits()) == (["remainder"], edits)


def test_without_move_a_move_stays(tmp_path):
    done = migrate(tmp_path, {FILE: in_a_class(DROPPED["moves"])})
    assert done.text() == in_a_class(DROPPED["moves"])[1]


def test_a_patch_of_comments_and_the_backends_import_is_needless(tmp_path):
    old = f"{IMPORTS}def test_a():\n    assert 'a'\n"
    new = "\ufeffimport torch_npu\n" + old.replace("'a'", '"a"  # checked')
    done = migrate(tmp_path, {FILE: (old, new)})
    assert done.verdicts == ["needless"]
    assert done.text() == old


def test_a_remaining_line_gets_the_imports_that_it_needs(tmp_path):
    old, new = in_a_class(f"""
         {GATE}
         def test_a(self):
        +    if TEST_CUDA and os.name and torch_npu.npu:
        +        return
             self.assertTrue(torch.ones(2).cuda().all())
        """)
    new = "import os, re\nimport torch_npu\n" + new
    done = migrate(tmp_path, {FILE: (old, new)})
    assert [line for line in done.edits() if "import" in line and line[0] == "+"] == [
        "+import os",
        "+import torch_npu",
        "+from torch.testing._internal.common_cuda import TEST_CUDA",
    ]


def test_an_import_that_was_taken_out_for_its_effect_stays_out(tmp_path):
    sides = marked("""
         import torch
        -import extension
        -from other import TestOther
        +# import extension
         def test_a(): ...
        """)
    assert migrate(tmp_path, {FILE: sides}).edits() == [
        "-import extension",
        "-from other import TestOther",
    ]


def test_a_gate_of_a_class_stays_open_for_a_test_that_the_rules_leave(tmp_path):
    freed = "".join(
        f"     def test_{n}(self):\n-        torch.ones({n}).cuda()\n+        torch.ones({n}).npu()\n"
        for n in range(3)
    )
    left = "     def test_left(self):\n         torch.cuda._sleep(1)\n"
    old, new = marked(indent(f"-{GATE}\n class TestA(TestCase):\n{freed}{left}", 8 * " "))
    done = migrate(tmp_path, {FILE: (IMPORTS + old, IMPORTS + new)})
    assert [line[:17] for line in done.edits()] == ["-@unittest.skipIf"]
    assert "not TEST_CUDA" not in done.text()


def test_an_opened_gate_for_triton_becomes_a_capability_of_the_profile(tmp_path):
    sides = marked("""
        +import torch_npu
         import torch
         from torch._inductor.utils import run_and_get_triton_code
         from torch.testing._internal.triton_utils import requires_cuda
        -@requires_cuda
         def test_a():
             assert run_and_get_triton_code(torch.compile(torch.sin), torch.ones(2).cuda())
        """)
    done = migrate(tmp_path, {FILE: sides})
    assert done.verdicts == ["rules"]
    assert {"inductor", "triton"} <= set(done.result.capabilities)
    assert "triton = true" in (done.root / "backends/npu.toml").read_text()


def test_a_new_name_stays_if_another_patch_uses_it(tmp_path):
    helper = marked("""
         import torch
        -HAS_CUDA = torch.cuda.is_available()
        +HAS_NPU = torch.npu.is_available()
         def test_a():
        -    if HAS_CUDA:
        +    if HAS_NPU:
                 torch.ones(2).cuda()
        """)
    user = marked("""
         import helper
         def test_b():
        +    assert helper.HAS_NPU
             pass
        """)
    assert "HAS_NPU" not in migrate(tmp_path, {"test/helper.py": helper}).text("test/helper.py")
    done = migrate(tmp_path, {"test/helper.py": helper, FILE: user})
    assert "\nHAS_NPU = " in done.text("test/helper.py")


@pytest.mark.parametrize(
    "saved",
    [
        lambda patch: patch.replace(b"\n", b"\r\n"),
        lambda patch: patch.decode().encode("utf-16"),
        lambda patch: b"Caf\xe9, says the message.\n\n" + patch.rstrip(),
    ],
    ids=["CRLF", "UTF-16", "Latin-1"],
)
def test_a_patch_is_read_however_it_was_saved(tmp_path, saved):
    patch, edits = KEPT["a value, in a line that is moved"]
    write_set(tmp_path, {FILE: in_a_class(patch)})
    file = tmp_path / "old" / f"{FILE}.patch"
    file.write_bytes(saved(file.read_bytes()))
    assert migrate(tmp_path, move=True).edits() == edits


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"# coding: latin-1\nA = '\xe9'\n", b"# coding: latin-1\nA = '\xe9\xe9'\n"),
        (b"A = 1", b"A = 1\nB = 2"),
        (b"def test_a():\n\tpass\n", b"def test_a():\n\tif 1:\n\t\tpass\n"),
        (b"A = 1; B = 2\n", b"A = 1; B = 3\n"),
        (b"print 'a'\n", b"print 'b'\n"),
        (b"A = (\n", b"B = (\n"),
    ],
    ids=["Latin-1", "no line end", "tabs", "semicolon", "no Python 3", "not closed"],
)
def test_an_odd_file_keeps_its_edit(tmp_path, old, new):
    write(tmp_path, {f"up/{FILE}": old, "old/a.patch": make_diffs({FILE: (old, new)})[FILE]})
    done = migrate(tmp_path)
    assert (done.root / "build" / RELEASE / FILE).read_bytes() == new


def test_line_ends_stay(tmp_path):
    sides = in_a_class(KEPT["a skip, with its comment"][0])
    done = migrate(tmp_path, {FILE: tuple(side.replace("\n", "\r\n") for side in sides)})
    assert '@unittest.skip("hangs")\r\n' in done.text()
    assert "\n" not in done.text().replace("\r\n", "")
