import unittest

from signup_form import missing_fields

REQUIRED = ["name", "email", "city"]


class SignupFormTest(unittest.TestCase):
    def test_complete_form(self):
        self.assertEqual(missing_fields({"name": "Ada", "email": "a@example.com", "city": "Leeds"}, REQUIRED), [])

    def test_one_blank_field(self):
        self.assertEqual(missing_fields({"name": "Ada", "email": "  ", "city": "Leeds"}, REQUIRED), ["email"])

    def test_two_absent_fields(self):
        self.assertEqual(missing_fields({"email": "a@example.com"}, REQUIRED), ["name", "city"])
