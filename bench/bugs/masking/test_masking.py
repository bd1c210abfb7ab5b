import unittest

from masking import mask_name, mask_phone, parcel_label


class MaskingTest(unittest.TestCase):
    def test_short_name(self):
        self.assertEqual(mask_name("李雷"), "李*")

    def test_long_name(self):
        self.assertEqual(mask_name("王小明"), "王**")

    def test_phone(self):
        self.assertEqual(mask_phone("10012345678"), "100****5678")

    def test_label(self):
        self.assertEqual(parcel_label("韩梅梅", "10087654321"), "收件人：韩** 100****4321")
