import unittest

from household_ledger import by_category, over_budget

ENTRIES = [("餐饮", 45), ("交通", 6), ("餐饮", 80), ("购物", 199)]


class HouseholdLedgerTest(unittest.TestCase):
    def test_no_entries(self):
        self.assertEqual(by_category([]), {})

    def test_totals(self):
        self.assertEqual(by_category(ENTRIES), {"餐饮": 125, "交通": 6, "购物": 199})

    def test_over_budget(self):
        self.assertEqual(over_budget(ENTRIES, {"餐饮": 100, "交通": 50}), ["餐饮"])

    def test_within_budget(self):
        self.assertEqual(over_budget(ENTRIES, {"购物": 199}), [])
