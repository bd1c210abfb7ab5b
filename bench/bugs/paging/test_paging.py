import unittest

from paging import page_count, page_of

ITEMS = ["a", "b", "c", "d", "e"]


class PagingTest(unittest.TestCase):
    def test_page_count(self):
        self.assertEqual(page_count(5, 2), 3)
        self.assertEqual(page_count(4, 2), 2)

    def test_first_page(self):
        self.assertEqual(page_of(ITEMS, 1, 2), ["a", "b"])

    def test_short_last_page(self):
        self.assertEqual(page_of(ITEMS, 3, 2), ["e"])

    def test_past_the_end(self):
        self.assertEqual(page_of(ITEMS, 4, 2), [])
