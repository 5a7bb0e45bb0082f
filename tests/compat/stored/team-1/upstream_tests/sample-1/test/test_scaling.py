import unittest

import torch
from torch.testing._internal.common_cuda import TEST_CUDA, TEST_CUDNN
from torch.testing._internal.common_utils import TestCase, run_tests


def ramp(length):
    return torch.arange(length, dtype=torch.float32, device="cuda")


class TestScaling(TestCase):
    def test_doubling_on_cpu(self):
        self.assertEqual(torch.ones(2) * 2, torch.full((2,), 2.0))

    @unittest.skipIf(not TEST_CUDA, "CUDA not available")
    def test_doubling(self):
        doubled = ramp(3) * 2
        self.assertTrue(doubled.is_cuda)
        self.assertEqual(doubled.tolist(), [0.0, 2.0, 4.0])

    @unittest.skipIf(not TEST_CUDA, "CUDA not available")
    def test_gradient(self):
        weights = torch.ones(3).cuda().requires_grad_()
        (weights * ramp(3)).sum().backward()
        torch.cuda.synchronize()
        self.assertEqual(weights.grad, ramp(3))

    @unittest.skipIf(not TEST_CUDNN, "cuDNN not available")
    def test_without_cudnn(self):
        with torch.backends.cudnn.flags(enabled=False):
            self.assertEqual(ramp(2).sum().item(), 1.0)


if __name__ == "__main__":
    run_tests()
