import unittest

from thumbnails import thumbnail_size


class ThumbnailsTest(unittest.TestCase):
    def test_small_picture_is_left_alone(self):
        self.assertEqual(thumbnail_size(80, 60, 100), (80, 60))

    def test_square(self):
        self.assertEqual(thumbnail_size(500, 500, 100), (100, 100))

    def test_landscape(self):
        self.assertEqual(thumbnail_size(800, 400, 100), (100, 50))

    def test_portrait(self):
        self.assertEqual(thumbnail_size(300, 1200, 200), (50, 200))
