def page_count(total: int, size: int) -> int:
    """How many pages `total` items fill. The last page may be short."""
    return (total + size - 1) // size


def page_of(items: list[str], number: int, size: int) -> list[str]:
    """The items on one page. Pages are numbered from 1, and a page past the end is empty."""
    if number < 1:
        raise ValueError("pages are numbered from 1")
    start = number * size
    return items[start : start + size]
