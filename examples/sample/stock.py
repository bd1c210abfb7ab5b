def boxes_needed(items: int, per_box: int) -> int:
    """How many boxes it takes to hold all the items."""
    return items // per_box
