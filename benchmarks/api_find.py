"""Times `api find`, and runs a sample of its direct hits for 20 APIs to see that they call them.

python benchmarks/api_find.py UPSTREAM PYTHON [--seed N]
"""

import argparse
import random
import tempfile
from collections import Counter
from pathlib import Path

from api_suites import population
from timing import TORCHGRAFT, cost, parse_time
from torchgraft.apis.confirming import confirm_hits
from torchgraft.apis.find import find_tests
from torchgraft.backends.profile import load_profile
from torchgraft.run.trials import TrialRunner
from torchgraft.upstream.target import inspect_target
from torchgraft.workspace.places import unpatched_places

_APIS, _HITS = 20, 6
# Their tests start processes or compilers, and take minutes each.
_SLOW = ("test/distributed/", "test/inductor/")


def main(upstream: Path, python: Path, seed: int) -> None:
    print(f"ast.parse: {parse_time(upstream):.1f} s")
    with tempfile.TemporaryDirectory() as cache:
        for label in ("at first", "after that"):
            command = [*TORCHGRAFT, "api", "find", "torch.nn.LSTM", "--upstream", upstream]
            seconds = cost([*command, "--python", python], TORCHGRAFT_CACHE=cache).seconds
            print(f"{label}: {seconds:.2f} s")
    dice, names, tally = random.Random(seed), population(python), Counter[bool | None]()
    bench, done = TrialRunner(inspect_target(python), load_profile("sim"), timeout=120), 0
    for api in dice.sample(names, len(names)):
        hits = find_tests(api, upstream).tests
        if direct := [h for h in hits if h.via == "direct" and not h.id.startswith(_SLOW)]:
            chosen = dice.sample(direct, min(_HITS, len(direct)))
            for seen in confirm_hits(api, chosen, unpatched_places(upstream), bench):
                tally[seen.calls] += 1
                if not seen.calls:
                    print(f"{api}: {seen.hit.id}: {seen.reason}", flush=True)
            if (done := done + 1) == _APIS:
                break
    ran = tally[True] + tally[False]
    print(f"{tally[True]} of the {ran} direct hits that run call the API: {tally[True] / ran:.1%}")
    print(f"{tally[None]} more are skipped here, or fail before they could")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("python", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))
