import unittest

from class_ranking import top_students, total_score

STUDENTS = {"张伟": {"语文": 80, "数学": 70}, "刘芳": {"语文": 92, "数学": 95}, "陈静": {"语文": 85, "数学": 88}}


class ClassRankingTest(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total_score(STUDENTS["张伟"]), 150)

    def test_first_place(self):
        self.assertEqual(top_students(STUDENTS, 1), ["刘芳"])

    def test_whole_class(self):
        self.assertEqual(top_students(STUDENTS, 5), ["刘芳", "陈静", "张伟"])

    def test_tie(self):
        self.assertEqual(top_students({"赵磊": {"语文": 90}, "孙丽": {"语文": 90}}, 2), ["赵磊", "孙丽"])
