def by_category(entries: list[tuple[str, int]]) -> dict[str, int]:
    """按类别汇总支出。每条记录是（类别，金额），同一类别可以出现多次。"""
    spent: dict[str, int] = {}
    for category, amount in entries:
        spent[category] = amount
    return spent


def over_budget(entries: list[tuple[str, int]], budget: dict[str, int]) -> list[str]:
    """总支出超过预算的类别。没有设预算的类别不算超支。"""
    spent = by_category(entries)
    return [category for category, limit in budget.items() if spent.get(category, 0) > limit]
