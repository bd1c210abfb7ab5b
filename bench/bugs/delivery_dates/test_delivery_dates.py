import unittest
from datetime import date

from delivery_dates import delivery_date


class DeliveryDatesTest(unittest.TestCase):
    def test_midweek(self):
        self.assertEqual(delivery_date(date(2024, 3, 4), "standard"), date(2024, 3, 7))

    def test_over_a_weekend(self):
        self.assertEqual(delivery_date(date(2024, 3, 8), "express"), date(2024, 3, 11))

    def test_new_year(self):
        self.assertEqual(delivery_date(date(2024, 12, 31), "express"), date(2025, 1, 2))

    def test_christmas(self):
        self.assertEqual(delivery_date(date(2024, 12, 23), "standard"), date(2024, 12, 27))
