def discounted(cents: int, percent: int) -> int:
    """The price after taking `percent` off, rounded down to a whole cent."""
    return cents * percent // 100
