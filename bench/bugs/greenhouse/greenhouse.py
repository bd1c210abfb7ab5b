def fill_gaps(samples: list[float | None], start: float) -> list[float]:
    """Temperatures with each missed sample, given as None, replaced by the one before it.

    `start` stands in for any that were missed before the first real sample.
    """
    filled = []
    last = start
    for sample in samples:
        if sample:
            last = sample
        filled.append(last)
    return filled
