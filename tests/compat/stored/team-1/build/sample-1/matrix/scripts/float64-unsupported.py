# the device has no float64.
# This fails while the fault is there, and exits with 0 once it is fixed.
import torch

torch.zeros(1, dtype=torch.float64).to("npu")
