from datetime import date, timedelta

ONE_DAY = timedelta(days=1)
SATURDAY = 5
HOLIDAYS = {(1, 1), (5, 1), (12, 25)}
WORKING_DAYS = {"express": 1, "standard": 3}


def is_working_day(day: date) -> bool:
    """Monday to Friday, except the holidays, which are given as (month, day)."""
    return day.weekday() < SATURDAY and (day.day, day.month) not in HOLIDAYS


def next_working_day(day: date) -> date:
    """The first working day after `day`."""
    day += ONE_DAY
    while not is_working_day(day):
        day += ONE_DAY
    return day


def delivery_date(ordered: date, service: str) -> date:
    """The day on which an order arrives. The day of the order itself does not count."""
    day = ordered
    for _ in range(WORKING_DAYS[service]):
        day = next_working_day(day)
    return day
