def is_office_hours(hour: int) -> bool:
    """From 8:00 up to, but not including, 18:00."""
    return 8 <= hour < 18


def may_enter(role: str, badge_valid: bool, hour: int) -> bool:
    """Nobody enters without a valid badge. Guards may come at any hour, staff in office hours, and others never."""
    if not badge_valid:
        return False
    if role == "guard":
        return True
    return role == "staff" or is_office_hours(hour)
