def longest_streak(days: list[bool]) -> int:
    """The most days in a row on which the habit was kept."""
    best = 0
    current = 0
    for kept in days:
        if kept:
            current += 1
            best = max(best, current)
        else:
            current = 1
    return best
