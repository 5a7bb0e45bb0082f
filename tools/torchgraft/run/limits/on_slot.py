"""The limits that hold for one slot's device. The nodes of a cluster may have different chips."""

import signal
from collections.abc import Iterable
from dataclasses import fields

from torchgraft.backends.profile import Profile
from torchgraft.report.recorded_ops import OpCall
from torchgraft.run.limits.model import Limit, LimitKind
from torchgraft.target.torchgraft_target.messages import Device, LimitScope

# The signals that a kernel brings on itself. Any other came from outside, whatever op was running.
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


def holding_on(limits: Iterable[Limit], profile: Profile, device: Device) -> list[Limit]:
    name, torch, vendor = device.name, device.torch, device.vendor
    return [limit for limit in limits if limit.holds_on(profile, name, torch, vendor)]


class SlotLimits:
    def __init__(self, limits: list[Limit]) -> None:
        self._limits = limits
        names = [each.name for each in fields(LimitScope)]
        self.scopes = [LimitScope(*(getattr(limit, name) for name in names)) for limit in limits]
        # Crashes that were seen, which no worker tries again. Each is as `tril float32`.
        self.proven: set[str] = set()

    def explaining_crash(self, in_op: str, status: int) -> list[str]:
        """Returns the name of a crash limit that explains why a worker died in this op, if any.

        A worker may still die of a named crash: in a test's own thread, for one.
        """
        call = OpCall.parse(in_op)
        for limit in self._limits if in_op and -status in _CRASHES else ():
            is_named = limit.names(call.op, call.dtype) and not limit.constrains_inputs
            if limit.kind is LimitKind.CRASH and is_named:
                self.proven.add(f"{call.op} {call.dtype}")
                return [limit.name]
        return []
