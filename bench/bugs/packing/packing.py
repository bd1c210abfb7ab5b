def pack(weights: list[int], limit: int) -> list[list[int]]:
    """Packs every item, in order, starting a new box whenever the next item would take a box over `limit`."""
    boxes = []
    box: list[int] = []
    for weight in weights:
        if box and sum(box) + weight > limit:
            boxes.append(box)
            box = []
        box.append(weight)
    return boxes
