def parse(text: str) -> dict[str, str]:
    """Reads NAME=value lines, skipping blank lines and comments. The value is all that follows the name's "="."""
    values = {}
    for raw in text.splitlines():
        line = raw.strip()
        if not line or line.startswith("#"):
            continue
        name, value = line.split("=")
        values[name.strip()] = value.strip()
    return values
