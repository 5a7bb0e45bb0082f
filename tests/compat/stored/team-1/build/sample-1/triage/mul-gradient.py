# mul gives a wrong gradient, in float32.
# This fails while the fault is there, and exits with 0 once it is fixed.
import torch


def call(device):
    x = torch.tensor([1.0], dtype=torch.float32).to(device).requires_grad_()
    other = torch.tensor([1.0], dtype=torch.float32).to(device)
    result = torch.ops.aten.mul.Tensor(x, other)
    outputs = [result] if torch.is_tensor(result) else [t for t in result if t.requires_grad]
    weights = [torch.linspace(1, 2, t.numel()).reshape(t.shape).to(t) for t in outputs]
    with torch.autograd.set_multithreading_enabled(False):  # or Python may abort as it exits
        return torch.autograd.grad(outputs, [x], weights, allow_unused=True)


expected, got = call("cpu")[0], call("npu")[0]
torch.testing.assert_close(got, expected, rtol=0.0001, atol=0.0001, equal_nan=True, check_device=False)
