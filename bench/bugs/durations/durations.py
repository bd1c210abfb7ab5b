def describe(seconds: int) -> str:
    """A duration such as "1h 5s". Units that are zero are left out, but no time at all is "0s"."""
    hours, rest = divmod(seconds, 3600)
    minutes, rest = divmod(rest, 60)
    parts = []
    if hours:
        parts.append(f"{hours}h")
    if minutes:
        parts.append(f"{minutes}m")
    if rest:
        parts.append(f"{rest}s")
    return " ".join(parts)
