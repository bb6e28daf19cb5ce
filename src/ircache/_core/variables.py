"""Reading switches and settings as people type them, in a variable, a flag or an option.

Letter case, spaces and quotes around a value do not matter, since an env file keeps its quotes.
Each parser takes the text and the setting's name. Its `ValueError` says what it accepts.
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Word = TypeVar("Word", bound=str)

_SWITCHES = dict.fromkeys(("1", "true", "yes", "y", "on"), True)
_SWITCHES |= dict.fromkeys(("0", "false", "no", "n", "off", "none"), False)
# People also type these to turn a cache on or off.
_NO_FOLDERS = ("disable", "disabled", "enable", "enabled", "null")

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
# A smaller number without a unit is more likely to mean megabytes or gigabytes than bytes.
_LEAST_BARE_SIZE = 10**6


def variable(name: str, parse: Callable[[str, str], T], default: T) -> T:
    """The value of an environment variable, or the default if it is unset or blank."""
    text = clean(os.environ.get(name, ""))
    return parse(text, name) if text else default


def env_flag(name: str) -> bool:
    """Whether an environment variable turns its switch on."""
    return variable(name, parse_switch, False)


def clean(text: str) -> str:
    """The text without the spaces and the pair of quotes around it."""
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].strip() if is_quoted and text[0] not in text[1:-1] else text


def as_switch(text: str) -> bool | None:
    """Whether the text says on or off. None if it says neither."""
    return _SWITCHES.get(clean(text).lower())


def parse_switch(text: str, setting: str) -> bool:
    if (is_on := as_switch(text)) is None:
        raise _invalid(text, setting, "1, true, yes or on, or 0, false, no or off")
    return is_on


def parse_choice(choices: Sequence[Word], text: str, setting: str) -> Word:
    for choice in choices:
        if choice == clean(text).lower():
            return choice
    raise _invalid(text, setting, f"{', '.join(choices[:-1])} or {choices[-1]}")


def parse_size(text: str, setting: str) -> int:
    """The bytes in a size such as `500MB` or `8 GiB`."""
    if quantity := _quantity(text):
        number, unit = quantity
        match = re.fullmatch("(?:([kmgt])(i?))?(?:b|bytes?)?", unit.lower())
        if match and (unit or not 0 < number < _LEAST_BARE_SIZE):
            power = "kmgt".index(match[1]) + 1 if match[1] else 0
            return round(number * int((1024 if match[2] else 1000) ** power))
    raise _invalid(text, setting, "a size in B, kB, MB, GB or TB, such as 500MB or 8 GiB")


def parse_duration(text: str, setting: str) -> float:
    """The seconds in a time such as `30d`, `5 min` or `2 weeks`."""
    number, unit = _quantity(text) or (0.0, "")
    if unit and unit != "M":  # A capital M often means months.
        start = unit.lower().removesuffix("s") if len(unit) > 2 else unit.lower()
        for name, seconds in _SECONDS.items():
            if name.startswith(start):
                return number * seconds
    raise _invalid(text, setting, "a time in s, min, h, d or w, such as 90s or 30d")


def parse_timeout(text: str, setting: str) -> float:
    """A duration, in which a number alone is seconds."""
    quantity = _quantity(text)
    return quantity[0] if quantity and not quantity[1] else parse_duration(text, setting)


def parse_folder(text: str, setting: str) -> str:
    """The folder as an absolute path, so that a later `chdir` does not move it.

    A `~` that names no home stays, and such a folder cannot be made.
    """
    path = os.path.expanduser(os.path.expandvars(clean(text)))
    if re.match("[A-Za-z][A-Za-z0-9+.-]+:/", path):
        # The value is not repeated, since it may hold a password.
        raise ValueError(f"{setting} must be a path, not a URL; those go in IRCACHE_REMOTE")
    if as_switch(path) is not None or path.lower() in _NO_FOLDERS:
        raise ValueError(
            f"{setting} must be a path, not {text!r}; IRCACHE_DISABLE=1 turns caching off"
        )
    if not path or "\0" in path or path[0] in "'\"":
        raise _invalid(text, setting, "a path")
    if (unset := re.search(r"\$[{(]?[A-Za-z_]\w*[})]?", path)) and not os.path.isdir(path):
        raise ValueError(f"{setting} must be a path, but {unset[0]} in {text!r} is not set")
    return path if path.startswith("~") else os.path.abspath(path)


def _quantity(text: str) -> tuple[float, str] | None:
    """The number and the unit in a text, in which the unit may be missing."""
    match = re.fullmatch(r"([0-9]{1,30}(?:\.[0-9]*)?|\.[0-9]+)\s*([A-Za-z]*)", clean(text))
    return (float(match[1]), match[2]) if match else None


def _invalid(text: str, setting: str, accepted: str) -> ValueError:
    return ValueError(f"{setting} must be {accepted}, not {text!r}")
