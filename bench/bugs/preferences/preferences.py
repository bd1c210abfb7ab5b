def with_overrides(defaults: dict[str, str], overrides: dict[str, str | None]) -> dict[str, str]:
    """The defaults with a user's overrides applied. An override of None removes its key.

    Neither argument is changed.
    """
    merged = defaults
    for key, value in overrides.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged
