def is_blank(value: str | None) -> bool:
    """Whether a field is absent, empty or only spaces."""
    return value is None or not value.strip()


def missing_fields(form: dict[str, str], required: list[str]) -> list[str]:
    """Every required field that is blank, in the order of `required`."""
    missing = []
    for field in required:
        if is_blank(form.get(field)):
            missing.append(field)
            return missing
    return missing
