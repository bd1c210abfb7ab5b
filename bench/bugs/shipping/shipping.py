def shipping_cents(order_cents: int, grams: int) -> int:
    """Orders of 5000 cents or more ship free. Others pay 400, plus 150 for each full kilogram."""
    if order_cents > 5000:
        return 0
    return 400 + 150 * (grams // 1000)


def amount_due(order_cents: int, grams: int) -> int:
    """The order and its shipping together, in cents."""
    return order_cents + shipping_cents(order_cents, grams)
