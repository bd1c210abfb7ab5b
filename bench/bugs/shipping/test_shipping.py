import unittest

from shipping import amount_due


class ShippingTest(unittest.TestCase):
    def test_light_parcel(self):
        self.assertEqual(amount_due(1200, 300), 1600)

    def test_heavy_parcel(self):
        self.assertEqual(amount_due(4999, 2500), 5699)

    def test_large_order(self):
        self.assertEqual(amount_due(8000, 2500), 8000)

    def test_order_at_the_threshold(self):
        self.assertEqual(amount_due(5000, 300), 5000)
