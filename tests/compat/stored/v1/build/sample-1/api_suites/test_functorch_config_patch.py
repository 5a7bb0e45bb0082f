# Generated. A change by hand is kept. Checksum: 6fa539cbd7e54eeb
"""Validates torch._functorch.config.patch on the current accelerator."""

import torch
from torch._functorch import config
from torch.testing._internal.common_utils import TestCase, run_tests

device_type = getattr(
    torch.accelerator.current_accelerator(check_available=True), "type", "cpu"
)

# Two switches of the config. Each test sets them to the opposite of what they are.
KEY = "debug_assert"
OTHER_KEY = "cse"
UNKNOWN_KEY = "no_such_setting"


def settings():
    return getattr(config, KEY), getattr(config, OTHER_KEY)


class TestFunctorchConfigPatch(TestCase):
    def test_one_key(self):
        first, second = settings()
        with config.patch(KEY, not first):
            self.assertEqual(settings(), (not first, second))
        self.assertEqual(settings(), (first, second))

    def test_dict(self):
        first, second = settings()
        with config.patch({KEY: not first, OTHER_KEY: not second}):
            self.assertEqual(settings(), (not first, not second))
        self.assertEqual(settings(), (first, second))

    def test_nesting(self):
        first, second = settings()
        with config.patch(KEY, not first):
            with config.patch({KEY: first, OTHER_KEY: not second}):
                self.assertEqual(settings(), (first, not second))
            self.assertEqual(settings(), (not first, second))
        self.assertEqual(settings(), (first, second))

    def test_restored_after_exception(self):
        first, second = settings()
        with self.assertRaisesRegex(ValueError, "on purpose"), config.patch(KEY, not first):
            self.assertEqual(settings(), (not first, second))
            raise ValueError("on purpose")
        self.assertEqual(settings(), (first, second))

    def test_device_tensors_inside(self):
        first, _ = settings()
        x = torch.randn(3, 4, device=device_type, requires_grad=True)
        with config.patch(KEY, not first):
            result = x @ x.T
            result.sum().backward()
        on_cpu = x.detach().cpu()
        self.assertEqual(result.device.type, device_type)
        self.assertEqual(result, on_cpu @ on_cpu.T, atol=1e-4, rtol=1e-4)
        self.assertEqual(x.grad, 2 * on_cpu.sum(0).expand(3, 4), atol=1e-4, rtol=1e-4)

    def test_unknown_key_raises(self):
        with self.assertRaisesRegex(AttributeError, UNKNOWN_KEY), config.patch(UNKNOWN_KEY, True):
            pass

    def test_unknown_key_in_dict_changes_nothing(self):
        first, second = settings()
        changes = {KEY: not first, UNKNOWN_KEY: True, OTHER_KEY: not second}
        with self.assertRaisesRegex(AttributeError, UNKNOWN_KEY), config.patch(changes):
            pass
        self.assertEqual(settings(), (first, second))
        self.assertFalse(hasattr(config, UNKNOWN_KEY))


if __name__ == "__main__":
    run_tests()
