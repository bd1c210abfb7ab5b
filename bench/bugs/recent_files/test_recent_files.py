import unittest

from recent_files import RecentFiles


class RecentFilesTest(unittest.TestCase):
    def test_newest_first(self):
        menu = RecentFiles(3)
        menu.opened("a.txt")
        menu.opened("b.txt")
        self.assertEqual(menu.paths, ["b.txt", "a.txt"])

    def test_reopening_moves_up(self):
        menu = RecentFiles(3)
        for path in ["a.txt", "b.txt", "a.txt"]:
            menu.opened(path)
        self.assertEqual(menu.paths, ["a.txt", "b.txt"])

    def test_full_menu(self):
        menu = RecentFiles(2)
        for path in ["a.txt", "b.txt", "c.txt"]:
            menu.opened(path)
        self.assertEqual(menu.paths, ["c.txt", "b.txt"])
