import unittest

from stockroom import Stockroom


class StockroomTest(unittest.TestCase):
    def test_deliveries_add_up(self):
        room = Stockroom()
        room.receive("mug", 3)
        room.receive("mug", 4)
        self.assertEqual(room.available("mug"), 7)

    def test_unknown_item(self):
        self.assertFalse(Stockroom().reserve("mug", 1))

    def test_reserving_leaves_fewer(self):
        room = Stockroom()
        room.receive("mug", 5)
        self.assertTrue(room.reserve("mug", 2))
        self.assertEqual(room.available("mug"), 3)

    def test_nothing_is_promised_twice(self):
        room = Stockroom()
        room.receive("mug", 5)
        room.reserve("mug", 4)
        self.assertFalse(room.reserve("mug", 4))
