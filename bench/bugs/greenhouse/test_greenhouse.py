import unittest

from greenhouse import fill_gaps


class GreenhouseTest(unittest.TestCase):
    def test_gap(self):
        self.assertEqual(fill_gaps([12.5, None, None, 14.0], 10.0), [12.5, 12.5, 12.5, 14.0])

    def test_gap_at_the_start(self):
        self.assertEqual(fill_gaps([None, 11.0], 10.0), [10.0, 11.0])

    def test_frost(self):
        self.assertEqual(fill_gaps([2.0, 0.0, None, -1.5], 10.0), [2.0, 0.0, 0.0, -1.5])
