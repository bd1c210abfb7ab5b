def daily_use(readings: list[int]) -> list[int]:
    """What was used between each reading of a meter and the next."""
    used = []
    for index in range(1, len(readings) - 1):
        used.append(readings[index] - readings[index - 1])
    return used


def peak_use(readings: list[int]) -> int:
    """The most that was used between two readings, or 0 if there are fewer than two."""
    return max(daily_use(readings), default=0)
