def empty_hall(rows: int, seats: int) -> list[list[str]]:
    """A seating plan in which every seat is free, shown as "."."""
    return [["."] * seats] * rows


def draw(rows: int, seats: int, taken: list[tuple[int, int]]) -> list[str]:
    """One string a row, with "X" at each taken (row, seat). Both count from 0."""
    hall = empty_hall(rows, seats)
    for row, seat in taken:
        hall[row][seat] = "X"
    return ["".join(row) for row in hall]
