import torch
from torch.testing._internal.common_device_type import (
    dtypes,
    instantiate_device_type_tests,
    skipCPUIf,
)
from torch.testing._internal.common_utils import TestCase, run_tests

onlyAccelerator = skipCPUIf(True, "requires an accelerator")


class TestRounding(TestCase):
    @dtypes(torch.float32, torch.float64)
    def test_halves_go_to_even(self, device, dtype):
        halves = torch.tensor([0.5, 1.5, 2.5], dtype=dtype, device=device)
        self.assertEqual(halves.round().tolist(), [0.0, 2.0, 2.0])

    @onlyAccelerator
    def test_floor_equals_cpu(self, device):
        values = torch.randn(32) * 10
        self.assertEqual(values.to(device).floor(), values.floor())


instantiate_device_type_tests(TestRounding, globals(), allow_mps=True, allow_xpu=True)

if __name__ == "__main__":
    run_tests()
