def team_size(reports: dict[str, list[str]], person: str) -> int:
    """How many people are in a person's team: that person, and everyone below at any level."""
    direct = reports.get(person, [])
    if not direct:
        return 0
    return 1 + sum(team_size(reports, report) for report in direct)


def largest_team(reports: dict[str, list[str]], people: list[str]) -> str:
    """Whichever of `people` has the largest team."""
    return max(people, key=lambda person: team_size(reports, person))
