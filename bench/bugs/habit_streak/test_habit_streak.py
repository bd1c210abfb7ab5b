import unittest

from habit_streak import longest_streak


class HabitStreakTest(unittest.TestCase):
    def test_never_kept(self):
        self.assertEqual(longest_streak([False, False]), 0)

    def test_always_kept(self):
        self.assertEqual(longest_streak([True, True, True]), 3)

    def test_best_streak_first(self):
        self.assertEqual(longest_streak([True, True, True, False, True]), 3)

    def test_best_streak_last(self):
        self.assertEqual(longest_streak([True, False, True, True]), 2)
