class RecentFiles:
    """The "open recent" menu of an editor: newest first, without repeats."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.paths: list[str] = []

    def opened(self, path: str) -> None:
        """Puts a path at the top. If the menu is then too long, the oldest entry goes."""
        self.forget(path)
        self.paths.insert(0, path)
        if len(self.paths) > self.limit:
            self.paths.pop(0)

    def forget(self, path: str) -> None:
        """Takes a path off the menu, if it is there."""
        if path in self.paths:
            self.paths.remove(path)
