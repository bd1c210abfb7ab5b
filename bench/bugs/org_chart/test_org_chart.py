import unittest

from org_chart import largest_team, team_size

REPORTS = {"Mira": ["Omar", "Pia"], "Omar": ["Quin", "Rosa", "Sam"], "Pia": ["Tess"]}


class OrgChartTest(unittest.TestCase):
    def test_one_level(self):
        self.assertEqual(team_size(REPORTS, "Omar"), 4)

    def test_two_levels(self):
        self.assertEqual(team_size(REPORTS, "Mira"), 7)

    def test_no_reports(self):
        self.assertEqual(team_size(REPORTS, "Tess"), 1)

    def test_largest_team(self):
        self.assertEqual(largest_team(REPORTS, ["Omar", "Mira"]), "Mira")
