import torch
from torch import nn
from torch.testing._internal.common_utils import TestCase, run_tests

device_type = getattr(
    torch.accelerator.current_accelerator(check_available=True), "type", "cpu"
)


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.full((2,), 3.0, device=device_type))
        self.offset = torch.ones(2, device=device_type)

    def forward(self, x):
        return x * self.factor + self.offset


class TestGain(TestCase):
    def test_forward(self):
        self.assertEqual(Gain().to(device_type)(torch.ones(2, device=device_type)), torch.full((2,), 4.0, device=device_type))

    def test_input_gradient(self):
        x = torch.zeros(2, requires_grad=True, device=device_type)
        Gain().to(device_type)(x).sum().backward()
        self.assertEqual(x.grad.cpu().numpy().tolist(), [3.0, 3.0])

    def test_default_device(self):
        self.assertEqual(nn.Linear(2, 2).weight.device.type, "cpu")


if __name__ == "__main__":
    run_tests()
