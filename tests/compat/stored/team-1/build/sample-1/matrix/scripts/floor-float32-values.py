# floor gives wrong values, in float32.
# This fails while the fault is there, and exits with 0 once it is fixed.
import torch


def call(device):
    x = torch.tensor([[-0.1]], dtype=torch.float32).to(device)
    return torch.ops.aten.floor.default(x)


expected, got = call("cpu"), call("npu")
torch.testing.assert_close(got, expected, rtol=0.0001, atol=0.0001, equal_nan=True, check_device=False)
