"""The vendor's low-level calls that patches put in place of CUDA's."""

from torchgraft_sim import npu

_npu_setDevice = npu.set_device
_npu_getDevice = npu.current_device
_npu_getDeviceCount = npu.device_count
_npu_setStream = npu._set_stream_by_id


def _npu_hasPrimaryContext(index: int) -> bool:
    return 0 <= index < npu.device_count()
