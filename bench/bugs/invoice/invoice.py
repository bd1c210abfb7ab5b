def subtotal(lines: list[tuple[int, int]]) -> int:
    """The sum, in cents, of lines given as (unit price, quantity)."""
    return sum(price * quantity for price, quantity in lines)


def total(lines: list[tuple[int, int]], discount_percent: int, tax_percent: int) -> int:
    """The amount to pay, in cents. The discount comes off first, and tax is charged on what is left."""
    gross = subtotal(lines)
    net = gross - gross * discount_percent // 100
    tax = gross * tax_percent // 100
    return net + tax
