def total_score(scores: dict[str, int]) -> int:
    """一名学生各科成绩的总分。"""
    return sum(scores.values())


def top_students(students: dict[str, dict[str, int]], count: int) -> list[str]:
    """总分最高的前 count 名学生，从高到低排列；总分相同的保持原来的先后顺序。"""
    totals = {name: total_score(scores) for name, scores in students.items()}
    ranked = sorted(totals, key=lambda name: totals[name])
    return ranked[:count]
