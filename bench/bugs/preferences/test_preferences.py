import unittest

from preferences import with_overrides


class PreferencesTest(unittest.TestCase):
    def test_override_wins(self):
        self.assertEqual(with_overrides({"theme": "light"}, {"theme": "dark"}), {"theme": "dark"})

    def test_none_removes(self):
        self.assertEqual(with_overrides({"theme": "light", "font": "serif"}, {"font": None}), {"theme": "light"})

    def test_second_user_gets_the_defaults(self):
        defaults = {"theme": "light"}
        with_overrides(defaults, {"theme": "dark"})
        self.assertEqual(with_overrides(defaults, {}), {"theme": "light"})
