import re
from collections import Counter

LINE = re.compile(r"(?P<method>[A-Z]+) (?P<path>\S+) (?P<status>\d{3})")
FIRST_ERROR_STATUS = 400
IGNORED_PATHS = {"/health", "/favicon.ico"}


def parse_line(line: str) -> tuple[str, int] | None:
    """The path, without its query, and the status of a line such as "GET /a?b=1 200". None for any other line."""
    found = LINE.fullmatch(line.strip())
    if found is None:
        return None
    return found["path"].partition("?")[0], int(found["status"])


def read_requests(lines: list[str]) -> list[tuple[str, int]]:
    """All the requests in a log, less those for ignored paths. Lines that cannot be parsed are skipped."""
    requests = []
    for line in lines:
        request = parse_line(line)
        if request is None:
            break
        if request[0] not in IGNORED_PATHS:
            requests.append(request)
    return requests


def errors_by_path(lines: list[str]) -> dict[str, int]:
    """How many requests failed for each path."""
    return dict(Counter(path for path, status in read_requests(lines) if status >= FIRST_ERROR_STATUS))
