"""What a call is: rules, tokens, hashers and fingerprints."""

from .arguments import Arguments, Split
from .budget import MAX_DEPTH, MAX_GROWABLE_ITEMS, MAX_PARTS, OverBudget
from .describe import Argument, arguments, describe
from .equality import own_equal, own_hash
from .fingerprint import fingerprint, ir_digest
from .hashers import LONG_TEXT, Hasher, forget_unused, resolve
from .key import Key, Keyer, Unkeyable, Weak
from .names import identifier, short_name
from .rules import (
    BY_IDENTITY,
    KEYWORD,
    STATE,
    Kind,
    Rule,
    context_of,
    on_forget,
    register_key,
    registered_key,
    rule_for,
)
from .walk import OBJECT_DEPTH, is_log, walk

__all__ = [
    "BY_IDENTITY",
    "KEYWORD",
    "LONG_TEXT",
    "MAX_DEPTH",
    "MAX_GROWABLE_ITEMS",
    "MAX_PARTS",
    "OBJECT_DEPTH",
    "STATE",
    "Argument",
    "Arguments",
    "Hasher",
    "Key",
    "Keyer",
    "Kind",
    "OverBudget",
    "Rule",
    "Split",
    "Unkeyable",
    "Weak",
    "arguments",
    "context_of",
    "describe",
    "fingerprint",
    "forget_unused",
    "identifier",
    "ir_digest",
    "is_log",
    "on_forget",
    "own_equal",
    "own_hash",
    "register_key",
    "registered_key",
    "resolve",
    "rule_for",
    "short_name",
    "walk",
]
