class Stockroom:
    """Counts what is on the shelves, and how much of that is promised to orders."""

    def __init__(self) -> None:
        self.on_shelf: dict[str, int] = {}
        self.reserved: dict[str, int] = {}

    def receive(self, item: str, count: int) -> None:
        """Puts a delivery on the shelves."""
        self.on_shelf[item] = self.on_shelf.get(item, 0) + count

    def available(self, item: str) -> int:
        """How many are on the shelves and not yet promised."""
        return self.on_shelf.get(item, 0) + self.reserved.get(item, 0)

    def reserve(self, item: str, count: int) -> bool:
        """Promises items to an order if enough are available, and says whether it did."""
        if count > self.available(item):
            return False
        self.reserved[item] = self.reserved.get(item, 0) + count
        return True
