import unittest

from invoice import subtotal, total

LINES = [(250, 2), (500, 3)]


class InvoiceTest(unittest.TestCase):
    def test_subtotal(self):
        self.assertEqual(subtotal(LINES), 2000)

    def test_tax_only(self):
        self.assertEqual(total(LINES, 0, 20), 2400)

    def test_discount_only(self):
        self.assertEqual(total(LINES, 10, 0), 1800)

    def test_discount_and_tax(self):
        self.assertEqual(total(LINES, 10, 20), 2160)
