import torch
from torch.testing._internal.common_device_type import (
    dtypes,
    instantiate_device_type_tests,
    onlyCUDA,
)
from torch.testing._internal.common_utils import TestCase, run_tests


class TestRounding(TestCase):
    @dtypes(torch.float32, torch.float64)
    def test_halves_go_to_even(self, device, dtype):
        halves = torch.tensor([0.5, 1.5, 2.5], dtype=dtype, device=device)
        self.assertEqual(halves.round().tolist(), [0.0, 2.0, 2.0])

    @onlyCUDA
    def test_floor_equals_cpu(self, device):
        values = torch.randn(16) * 10
        self.assertEqual(values.to(device).floor(), values.floor())


instantiate_device_type_tests(TestRounding, globals(), only_for=("cpu", "cuda"))

if __name__ == "__main__":
    run_tests()
