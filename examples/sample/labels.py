def price_label(cents: int) -> str:
    """A price as it is printed on the shelf, such as $12.50."""
    dollars, rest = divmod(cents, 100)
    return f"${dollars}.{rest}"
