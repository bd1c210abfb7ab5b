def join_continued(lines: list[str]) -> list[str]:
    """Joins each line that ends with "+" to the next one, without the "+". Blank lines are dropped."""
    joined = []
    index = 0
    while index < len(lines):
        line = lines[index]
        if not line.strip():
            continue
        while line.endswith("+") and index + 1 < len(lines):
            index += 1
            line = line[:-1] + lines[index]
        joined.append(line)
        index += 1
    return joined
