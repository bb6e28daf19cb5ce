"""The bound on how much of one argument or result a call looks at."""

# Tuples and frozen objects are data. Lists, dicts and sets are also where a builder keeps what it
# has emitted, and reading those on every call would make tracing quadratic, so their bound is less.
MAX_PARTS = 10_000
MAX_GROWABLE_ITEMS = 1_500
MAX_DEPTH = 64
# A handle takes longer to key than a number, so these bound such a container inside an object.
MAX_LOGGED_OPS = 32
MAX_LOGGED_VALUES = 256


class OverBudget(Exception):
    """An object is too large to look at. The message completes a sentence about it."""


class Budget:
    __slots__ = ("_counted", "_items", "_parts")

    def __init__(self) -> None:
        self._parts = self._items = 0
        self._counted: set[int] = set()

    def spend(self, parts: int, depth: int = 0) -> None:
        self._parts += parts
        if depth >= MAX_DEPTH:
            raise OverBudget(f"contains itself or is nested more than {MAX_DEPTH} deep")
        if self._parts > MAX_PARTS:
            raise OverBudget(f"contains itself or has more than {MAX_PARTS:,} parts")

    def spend_on_growable(self, container: object, length: int) -> None:
        """Count a list, dict or set, once however often it occurs."""
        if id(container) not in self._counted:
            self._counted.add(id(container))
            self._items += length
            if self._items > MAX_GROWABLE_ITEMS:
                limit = f"{MAX_GROWABLE_ITEMS:,}"
                raise OverBudget(f"has more than {limit} items in lists, dicts and sets")
