"""The vendor's test helpers. Importing them points upstream's CUDA tests at the NPU.

As in torch_npu, the package exports nothing: names come from its modules.
"""

from ._upstream import patch_upstream as _patch_upstream

__all__: list[str] = []

_patch_upstream()
