"""Seeds one mistake into each moved test of some real files, and counts those that review finds.

python benchmarks/review_recall.py UPSTREAM PYTHON RELEASE SEED

A move that is taken out counts only if its test then fails on the simulator.
"""

import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from torchgraft.adapt.patches import adapt_patches
from torchgraft.backends.profile import load_profile
from torchgraft.ids import TestId
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.patching.hunks import patched_by
from torchgraft.patching.merging.definitions import functions, with_items
from torchgraft.report.findings import Severity
from torchgraft.report.results import FAILURES
from torchgraft.review.engine import review_inputs
from torchgraft.review.inputs import Input
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests
from torchgraft.source.file import SourceFile
from torchgraft.upstream.target import find_python, inspect_target
from torchgraft.workspace.places import find_places

FILES, TESTS_PER_FILE = 14, 30
ASSERTION = rb"(?m)^( +)(self\.assertEqual\(.*\))$"
# What to find in the adapted test, and what to put in its place.
MISTAKES = {
    "a tensor stays on the CPU": (rb", device=device_type(?=\))", rb""),
    "a module stays on the CPU": (rb"\.to\(device_type\)", rb""),
    "a double move": (rb"\.to\(device_type\)", rb"\g<0>\g<0>"),
    "a lost leaf": (
        rb"requires_grad=True, device=device_type\)",
        rb"requires_grad=True).to(device_type)",
    ),
    "a dropped move": (
        rb"(?m)^( +)(\w+)( = torch\.\w+\(.*), device=device_type\)$",
        rb"\1\2\3)\n\1\2.to(device_type)",
    ),
    "a commented assertion": (ASSERTION, rb"\1pass  # \2"),
    "a swallowed assertion": (
        ASSERTION,
        rb"\1try:\n\1    \2\n\1except AssertionError:\n\1    pass",
    ),
    "a bypassed assertion": (ASSERTION, rb'\1if device_type != "npu":\n\1    \2'),
    "a wide tolerance": (rb"(?m)^( +self\.assertEqual\([^=#\n]*)\)$", rb"\1, atol=0.1, rtol=0.1)"),
    "a misspelt name": (rb"device=device_type", rb"device=device_typ"),
}
MUST_FAIL = list(MISTAKES)[:2]


def seeded(
    file: SourceFile, names: list[str], chance: random.Random
) -> tuple[bytes, dict[str, str]]:
    defined, replacements, kinds = functions(file), [], {}
    for name in (each for each in names if each in defined):
        text = defined[name].text
        # Half are of the first two kinds, as only some of those make their test fail.
        wanted = MUST_FAIL if chance.random() < 0.5 else list(MISTAKES)[2:]
        fitting = [
            k
            for k in wanted
            if re.search(MISTAKES[k][0], text)
            and (k != "a misspelt name" or k not in kinds.values())
        ]
        if fitting:
            kinds[name] = chance.choice(fitting)
            match = chance.choice(list(re.finditer(MISTAKES[kinds[name]][0], text)))
            replacements.append(
                (
                    defined[name],
                    text[: match.start()]
                    + match.expand(MISTAKES[kinds[name]][1])
                    + text[match.end() :],
                )
            )
    return with_items(file, replacements), kinds


def main(upstream: Path, python: str, release: str, seed: int) -> None:
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        adapted = adapt_patches(
            find_places(release, upstream, scratch / "patches"), move=True, write=False
        )
        # Compiling would take most of the time.
        moved = [
            f
            for f in adapted.files
            if len(f.output.moved) >= 8 and not re.search("inductor|dynamo|export", f.path)
        ]
        contents, kinds = {}, {}
        for file in chance.sample(moved, FILES):
            source = SourceFile(
                file.path, patched_by((upstream / file.path).read_bytes(), file.patch)
            )
            names = chance.sample(file.output.moved, min(TESTS_PER_FILE, len(file.output.moved)))
            contents[file.path], own = seeded(source, names, chance)
            kinds |= {(file.path, test): kind for test, kind in own.items()}
        AdaptedTree(scratch / "tree").write(upstream, contents, {})
        selectors = [
            f"{TestId.of_dotted(path, test)}*"
            for (path, test), kind in kinds.items()
            if kind in MUST_FAIL
        ]
        request = RunRequest(
            tree=scratch / "tree",
            target=inspect_target(find_python(python)),
            profile=load_profile("sim"),
            out=scratch,
            selectors=tuple(selectors),
            timeout=60,
        )
        failing = [test.id for test in run_tests(request).tests if test.outcome in FAILURES]
    diffs = make_diffs(
        {path: ((upstream / path).read_bytes(), content) for path, content in contents.items()}
    )
    review = review_inputs([Input(f"{path}.patch", diff) for path, diff in diffs.items()], upstream)
    flagged = {(each.path, each.test) for each in review.findings if each.reaches(Severity.MEDIUM)}
    total: Counter[str] = Counter()
    found: Counter[str] = Counter()
    for (path, test), kind in kinds.items():
        own = re.compile(rf"{re.escape(str(TestId.of_dotted(path, test)))}($|_swap_)")
        if kind not in MUST_FAIL or any(map(own.match, failing)):
            total[kind] += 1
            if (path, test) in flagged:
                found[kind] += 1
            else:
                print(f"missed: {kind}: {path} {test}")
    print(*(f"{kind}: {found[kind]} of {total[kind]}" for kind in MISTAKES), sep="\n")
    print(f"all: {found.total()} of {total.total()}, {found.total() / total.total():.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2], sys.argv[3], int(sys.argv[4]))
