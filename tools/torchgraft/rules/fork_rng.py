import ast
import re
from collections.abc import Iterator

from torchgraft.rules import (
    DEVICE_MODULE,
    DEVICE_TYPE,
    TORCH,
    Edit,
    Finding,
    Left,
    Rewrites,
    Role,
    Site,
    append_argument,
    keyword,
    replace,
    rule,
)


@rule("fork-rng", ast.Call, words="fork_rng|freeze_rng_state")
def fork_rng(call: ast.Call, site: Site) -> Iterator[Finding]:
    """`fork_rng` saves CUDA's generators unless it is told another device.

    `freeze_rng_state` can be told none, so `fork_rng` takes its place.
    """
    is_freezing = re.fullmatch(
        r"torch\.testing\..*\.freeze_rng_state", site.file.qualified(call.func)
    )
    if is_freezing and (site.needs_device or site.on_accelerator(call)):
        own = f"[{DEVICE_MODULE}.current_device()]"
        if site.drop_gates:
            own += f" if {TORCH}.accelerator.is_available() else []"
        forked = f"{TORCH}.random.fork_rng({own}, device_type={DEVICE_TYPE})"
        yield Edit(replace(site.file, call, forked), Role.MENTION)
    elif is_freezing and (
        not site.unit.is_test or site.vocabulary.cuda_word.search(site.unit_text)
    ):
        yield Left("freeze_rng_state saves the random numbers of the CPU and CUDA only")
    is_forking = site.file.qualified(call.func) == "torch.random.fork_rng"
    if is_forking and site.needs_device and not keyword(call, "device_type"):
        for splice in append_argument(site.file, call, f"device_type={DEVICE_TYPE}"):
            yield Edit(splice, Role.MENTION)


EXAMPLES = [
    Rewrites(
        'with torch.random.fork_rng(devices=[0]):\n    torch.rand(2, device="cuda")',
        "with torch.random.fork_rng(devices=[0], device_type=device_type):\n"
        "    torch.rand(2, device=device_type)",
    ),
]
