"""Why a call has no key."""


class Unkeyable(Exception):
    """A call has no stable key. The message names the culprit and the ways out."""


class InvalidArgument(ValueError):
    """IR among a call's arguments does not verify. That is an error with caching off too."""


class Opaque(Exception):
    """A value cannot be keyed. The walk adds where it was found, and raises `Unkeyable`."""
