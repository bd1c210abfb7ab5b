import unittest

from seating import draw


class SeatingTest(unittest.TestCase):
    def test_nobody(self):
        self.assertEqual(draw(2, 3, []), ["...", "..."])

    def test_single_row(self):
        self.assertEqual(draw(1, 4, [(0, 1), (0, 3)]), [".X.X"])

    def test_several_rows(self):
        self.assertEqual(draw(3, 3, [(0, 0), (2, 1)]), ["X..", "...", ".X."])
