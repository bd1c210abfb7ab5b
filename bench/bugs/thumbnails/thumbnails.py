def shrink(width: int, height: int, factor: float) -> tuple[int, int]:
    """The width and height times `factor`, rounded, and each at least 1."""
    return max(1, round(width * factor)), max(1, round(height * factor))


def thumbnail_size(width: int, height: int, limit: int) -> tuple[int, int]:
    """The width and height of a picture, shrunk in proportion so that neither exceeds `limit`."""
    longest = max(width, height)
    if longest <= limit:
        return width, height
    return shrink(height, width, limit / longest)
