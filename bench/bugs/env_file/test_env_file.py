import unittest

from env_file import parse


class EnvFileTest(unittest.TestCase):
    def test_two_lines(self):
        self.assertEqual(parse("PORT=80\nMODE = fast"), {"PORT": "80", "MODE": "fast"})

    def test_comments_and_blanks(self):
        self.assertEqual(parse("# note\n\nPORT=80\n"), {"PORT": "80"})

    def test_empty_value(self):
        self.assertEqual(parse("EXTRA="), {"EXTRA": ""})

    def test_query_string(self):
        self.assertEqual(parse("START=/list?page=2&sort=name"), {"START": "/list?page=2&sort=name"})
