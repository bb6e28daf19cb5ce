"""What a call is: rules, tokens, hashers and fingerprints."""

from .._mlir import quietly
from .arguments import Arguments
from .describe import Argument, arguments, describe
from .fingerprint import fingerprint, ir_digest
from .hashers import LONG_TEXT, Hasher, forget_unused, resolve
from .key import (
    ATOM,
    FLOAT,
    HANDLE,
    IDENTITY,
    MAX_DEPTH,
    WRAPPER,
    Key,
    Keyer,
    Unkeyable,
    Weak,
    float_token,
    is_shape,
)
from .names import identifier, short_name
from .rules import (
    BY_IDENTITY,
    KEYWORD,
    SHAPE,
    STATE,
    Kind,
    Rule,
    context_of,
    register_key,
    registered_key,
    rule_for,
    rules,
)
from .scratch import cut_loose, plain, saved, values_of

__all__ = [
    "ATOM",
    "BY_IDENTITY",
    "FLOAT",
    "HANDLE",
    "IDENTITY",
    "KEYWORD",
    "LONG_TEXT",
    "MAX_DEPTH",
    "SHAPE",
    "STATE",
    "WRAPPER",
    "Argument",
    "Arguments",
    "Hasher",
    "Key",
    "Keyer",
    "Kind",
    "Rule",
    "Unkeyable",
    "Weak",
    "arguments",
    "context_of",
    "cut_loose",
    "describe",
    "fingerprint",
    "float_token",
    "forget_unused",
    "identifier",
    "ir_digest",
    "is_shape",
    "plain",
    "quietly",
    "register_key",
    "registered_key",
    "resolve",
    "rule_for",
    "rules",
    "saved",
    "short_name",
    "values_of",
]
