def normalise(address: str) -> str:
    """The form in which addresses are compared: trimmed, and in lower case."""
    return address.strip().lower()


def without_repeats(addresses: list[str]) -> list[str]:
    """The addresses in order, each only once, and spelt as it first was."""
    seen = set()
    kept = []
    for address in addresses:
        key = normalise(address)
        if key not in seen:
            seen.add(address)
            kept.append(address)
    return kept
