"""Switches for compilation."""

# `transfer_to_npu` turns `torch.jit.script` off unless a test sets this.
use_jit_script = False
