import unittest

from durations import describe


class DurationsTest(unittest.TestCase):
    def test_every_unit(self):
        self.assertEqual(describe(3725), "1h 2m 5s")

    def test_whole_minutes(self):
        self.assertEqual(describe(120), "2m")

    def test_gap_in_the_middle(self):
        self.assertEqual(describe(3605), "1h 5s")

    def test_no_time(self):
        self.assertEqual(describe(0), "0s")
