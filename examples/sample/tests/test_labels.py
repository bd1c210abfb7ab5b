import unittest

from labels import price_label


class PriceLabel(unittest.TestCase):
    def test_dollars_and_cents(self) -> None:
        self.assertEqual(price_label(1250), "$12.50")

    def test_under_ten_cents(self) -> None:
        self.assertEqual(price_label(305), "$3.05")
