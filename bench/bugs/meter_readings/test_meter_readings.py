import unittest

from meter_readings import daily_use, peak_use


class MeterReadingsTest(unittest.TestCase):
    def test_single_reading(self):
        self.assertEqual(daily_use([100]), [])

    def test_daily_use(self):
        self.assertEqual(daily_use([100, 104, 111, 113]), [4, 7, 2])

    def test_peak_in_the_middle(self):
        self.assertEqual(peak_use([100, 104, 111, 113]), 7)

    def test_peak_on_the_last_day(self):
        self.assertEqual(peak_use([100, 101, 103, 120]), 17)
