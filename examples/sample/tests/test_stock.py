import unittest

from stock import boxes_needed


class BoxesNeeded(unittest.TestCase):
    def test_full_boxes(self) -> None:
        self.assertEqual(boxes_needed(24, 12), 2)

    def test_leftovers_take_a_box(self) -> None:
        self.assertEqual(boxes_needed(25, 12), 3)

    def test_no_items(self) -> None:
        self.assertEqual(boxes_needed(0, 12), 0)
