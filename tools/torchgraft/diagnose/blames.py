"""Converts the faults that a worker has found to those that triage and the matrix store."""

from collections.abc import Sequence

import msgspec

from torchgraft.report.triage import BlamedOp
from torchgraft.target.torchgraft_target.messages import OpFault


def blamed_ops(faults: Sequence[OpFault]) -> tuple[BlamedOp, ...]:
    return msgspec.convert(faults, tuple[BlamedOp, ...], from_attributes=True)
