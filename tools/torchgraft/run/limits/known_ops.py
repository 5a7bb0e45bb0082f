"""The ops that a build of torch has."""

import functools

from torchgraft.upstream.target import NO_BACKENDS, Target, ask
from torchgraft.workspace.cache import remembered

_LIST = """
import json, torch
names = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
own = {name.removeprefix("aten::") for name in names if name.startswith(("aten::", "prims::"))}
print(json.dumps({"ops": sorted(own)}))
"""


@functools.cache
def aten_ops(target: Target) -> frozenset[str]:
    """Returns them as triage names them. Those behind torch's `_refs` keep their `prims::`."""

    def listed() -> object:
        return ask(target.python, _LIST, env=NO_BACKENDS)["ops"]

    return frozenset(remembered("targets", f"{target.build_id}-op-names", listed))
