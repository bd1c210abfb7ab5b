import unittest

from packing import pack


class PackingTest(unittest.TestCase):
    def test_nothing_to_pack(self):
        self.assertEqual(pack([], 10), [])

    def test_one_box(self):
        self.assertEqual(pack([3, 7], 10), [[3, 7]])

    def test_several_boxes(self):
        self.assertEqual(pack([6, 3, 5, 5, 2], 10), [[6, 3], [5, 5], [2]])
