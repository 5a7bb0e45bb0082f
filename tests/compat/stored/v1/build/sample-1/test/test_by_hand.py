import unittest


class TestByHand(unittest.TestCase):
    def test_wrong(self):
        print("about to fail")
        self.assertEqual(1 + 1, 3)

    def test_slow(self):
        self.assertEqual(missing_name, 2)
