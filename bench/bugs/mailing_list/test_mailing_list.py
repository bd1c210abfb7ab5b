import unittest

from mailing_list import without_repeats


class MailingListTest(unittest.TestCase):
    def test_different_addresses(self):
        addresses = ["bo@example.com", "al@example.com"]
        self.assertEqual(without_repeats(addresses), addresses)

    def test_exact_repeat(self):
        self.assertEqual(without_repeats(["al@example.com", "al@example.com"]), ["al@example.com"])

    def test_repeat_in_another_case(self):
        self.assertEqual(without_repeats(["Al@Example.com", "al@example.com"]), ["Al@Example.com"])
