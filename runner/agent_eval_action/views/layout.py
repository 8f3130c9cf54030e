"""Fit Markdown blocks into a size limit: the important ones first, and never half of a row."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

GAP = "\n\n"


@dataclass
class Block:
    """Items between a head and a tail. It shows as many as fit and says how many it left out."""

    items: Iterable[str]
    total: int = 1
    most: int | None = None
    head: str = ""
    tail: str = ""
    joint: str = "\n"
    rank: int = 0  # lower ranks get their room first
    share: float = 1.0  # of the room that is left

    def folded(self, title: str, rank: int) -> "Block":
        """The title is HTML."""
        self.head = f"<details><summary>{title}</summary>{GAP}{self.head}"
        self.tail = f"{self.tail}{GAP}</details>"
        self.rank, self.share = rank, 0.6
        return self

    def within(self, room: int) -> str:
        room -= size(self.head + self.tail + _left_out(self.total))
        shown = []
        for item in islice(self.items, self.most):
            room -= size(item + self.joint)
            if room < 0:
                break
            shown.append(item)
        if not any(shown):
            return ""
        return f"{self.head}{self.joint.join(shown)}{_left_out(self.total - len(shown))}{self.tail}"


def fit(blocks: list[Block], room: int) -> str:
    """The blocks in their own order, within `room` bytes."""
    texts = {}
    for place, block in sorted(enumerate(blocks), key=lambda placed: placed[1].rank):
        if text := block.within(int(room * block.share) - len(GAP)):
            texts[place] = text
            room -= size(text + GAP)
    return GAP.join(texts[place] for place in sorted(texts))


def size(text: str) -> int:
    """In bytes, which are never fewer than characters."""
    return len(text.encode())


def _left_out(count: int) -> str:
    return f"{GAP}… and {count:,} more in the report." if count > 0 else ""
