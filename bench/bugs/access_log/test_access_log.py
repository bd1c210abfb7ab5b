import unittest

from access_log import errors_by_path, parse_line


class AccessLogTest(unittest.TestCase):
    def test_parse_line(self):
        self.assertEqual(parse_line("GET /cart?id=7 200"), ("/cart", 200))

    def test_ignored_path(self):
        self.assertEqual(errors_by_path(["GET /health 500", "GET /cart 200"]), {})

    def test_counts(self):
        self.assertEqual(errors_by_path(["GET /cart 404", "POST /cart 500"]), {"/cart": 2})

    def test_log_with_noise(self):
        lines = ["GET /cart 500", "server restarted", "POST /pay 400"]
        self.assertEqual(errors_by_path(lines), {"/cart": 1, "/pay": 1})
