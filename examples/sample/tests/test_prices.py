import unittest

from prices import discounted


class Discounted(unittest.TestCase):
    def test_half_price(self) -> None:
        self.assertEqual(discounted(1000, 50), 500)

    def test_ten_percent_off(self) -> None:
        self.assertEqual(discounted(1000, 10), 900)

    def test_rounds_down(self) -> None:
        self.assertEqual(discounted(999, 10), 899)
