import unittest

from door_access import may_enter


class DoorAccessTest(unittest.TestCase):
    def test_expired_badge(self):
        self.assertFalse(may_enter("guard", False, 10))

    def test_guard_at_night(self):
        self.assertTrue(may_enter("guard", True, 2))

    def test_staff_by_day(self):
        self.assertTrue(may_enter("staff", True, 9))

    def test_staff_at_night(self):
        self.assertFalse(may_enter("staff", True, 22))

    def test_visitor_by_day(self):
        self.assertFalse(may_enter("visitor", True, 9))
