import unittest

from continued_lines import join_continued


class ContinuedLinesTest(unittest.TestCase):
    def test_plain_lines(self):
        self.assertEqual(join_continued(["one", "two"]), ["one", "two"])

    def test_continuation(self):
        self.assertEqual(join_continued(["one +", "two +", "three", "four"]), ["one two three", "four"])

    def test_blank_lines(self):
        self.assertEqual(join_continued(["one", "", "  ", "two"]), ["one", "two"])
