"""A sequence whose elements are computed on access, to keep one image in memory at a time."""

from collections.abc import Callable, Sequence
from typing import Any


class LazySequence(Sequence[Any]):
    """``[function(item) for item in items]``, evaluated on each access and never cached."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._function = function
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._function(self._items[index])
