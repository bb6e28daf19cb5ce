"""The key of a persistent entry: a digest of everything that its result can rest on."""

from .errors import Unkeyable
from .files import Memo
from .maker import KeyMaker, StableKey

__all__ = ["KeyMaker", "Memo", "StableKey", "Unkeyable"]
