"""surface.json pins the flags and the JSON keys. Nothing is ever taken out of it.

TORCHGRAFT_PIN=1 adds what is new.
"""

import json
import os
import pickle
import shutil
from pathlib import Path

from hand_patches import diff
from reference_page import choices, commands, flags, page
from support import ROOT, as_json, git, write

PINS = Path(__file__).with_name("surface.json")
# Their keys are data.
MAPPINGS = (
    "reasons",
    "left_out",
    "set_aside",
    "versions",
    "works",
    "gutted",
    "sources",
    "fingerprint",
)
SUBJECT = """
import torch
from torch.testing._internal.common_utils import TestCase

class TestA(TestCase):
    def test_a(self):
        self.assertEqual(torch.ones(2).sum().item(), 2)

    def test_b(self):
        self.assertTrue(torch.ones)
"""
VERBS = {
    "init": ("init new", 0),
    "doctor": ("doctor --python PY", 0),
    "fetch": ("fetch --python PY", 0),
    "adapt": ("adapt", 0),
    "apply": ("apply", 0),
    "edit": ("edit test/test_scaling.py --no-editor", 0),
    "refresh": ("refresh", 0),
    "status": ("status", 0),
    "upgrade": ("upgrade --continue", 0),
    "pick": ("pick HEAD --from sample-1 --to sample-2 --check", 0),
    "migrate": ("migrate hand --upstream up --out migrated --move --python PY", 0),
    "review": ("review", 1),
    "sync": ("sync", 0),
    "run": ("run test/test_by_hand.py", 0),
    "report": ("report", 0),
    "history": ("history", 0),
    "triage": ("triage", 0),
    "matrix": ("matrix neg --dtype float32 --fault neg=values --python PY --out m", 1),
    "limits infer": ("limits infer m", 0),
    "limits export": ("limits export --out devices.py", 0),
    "api find": ("api find torch.ones --confirm --upstream up --python PY", 0),
    "api generate": ("api generate", 0),
    "api replay": ("api replay case.pkl --api torch.eye", 1),
    "api validate": ("api validate torch_npu.npu_dtype_cast --generate", 0),
}


def check(part, present):
    pins = json.loads(PINS.read_text())
    if os.environ.get("TORCHGRAFT_PIN"):
        for name, items in present.items():
            pins[part][name] = list(dict.fromkeys([*pins[part].get(name, ()), *items]))
        PINS.write_text(json.dumps(pins, indent=1, sort_keys=True) + "\n")
    pinned, found = (
        {(n, i) for n, items in each.items() for i in items} for each in (pins[part], present)
    )
    assert not sorted(pinned - found), "users rely on these"
    assert not sorted(found - pinned), "these are new; pin them with TORCHGRAFT_PIN=1"


def test_flags():
    def spellings(flag):
        return [*flag.opts, *(f"{flag.opts[-1]} {choice}" for choice in choices(flag))]

    check(
        "flags",
        {name: [s for flag in flags(c) for s in spellings(flag)] for name, c in commands()},
    )


def keys(value, prefix=""):
    for item in value if isinstance(value, list) else ():
        yield from keys(item, prefix)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield prefix + key
        yield from keys(item, f"{prefix}{key}.") if key not in MAPPINGS else ()


def test_json_keys(tmp_path, python):
    assert VERBS.keys() == {name for name, _ in commands()} - {"exec", "merge-driver"}
    root = shutil.copytree(PINS.with_name("stored") / "v1", tmp_path / "v1")
    capture = {"call_param_args": [2], "call_param_kwargs": {}}
    write(root, {"up/test/test_a.py": SUBJECT, "case.pkl": pickle.dumps(capture)})
    for step in ("init", "add patches/sample-1 adapters", "commit -m patches"):
        git(root, *step.split())
    weaker = "import torch_npu.testing\n" + SUBJECT.replace("self.assertTrue(torch.ones)", "pass")
    for path in ("test/test_a.py", "test/test_b.py"):
        write(root, {f"up/{path}": SUBJECT, f"hand/{path}.patch": diff(path, SUBJECT[1:], weaker)})
    found = {}
    for verb, (command, status) in VERBS.items():
        words = [python if word == "PY" else word for word in command.split()]
        # Fresh, so that each verb is seen to import all that it needs.
        found[verb] = sorted(set(keys(as_json(*words, cwd=root, status=status, fresh=True))))
    check("json", found)


def test_the_reference_page_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text() == "\n".join(page()) + "\n"
