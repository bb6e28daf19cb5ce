"""The kinds of remote store, by the scheme of their URL."""

import functools
import importlib.util
import re
from collections.abc import Callable
from typing import NamedTuple

from .stores import Store


class Scheme(NamedTuple):
    """A kind of remote store. Its code and its client are imported when it is first asked."""

    # This is the store's class, as `module:name` in this package. It takes the URL.
    store: str
    example: str
    is_valid: Callable[[str], bool]
    # This is the module that it needs, and the extra of ircache that installs it.
    client: str
    extra: str


def _is_redis_url(url: str) -> bool:
    """Be strict, since a password with a stray `/` would be taken for a host, and be shown."""
    from urllib.parse import parse_qsl, urlsplit

    try:
        parts = urlsplit(url)
        port = parts.port
        query = parse_qsl(parts.query, strict_parsing=True)
    except ValueError:
        return False
    if "#" in url or not all(name.isidentifier() for name, _ in query):
        return False
    if parts.scheme == "unix":
        return bool(parts.path) and not parts.hostname and port is None
    is_database = re.fullmatch(r"/?\d*/?", parts.path) is not None
    return bool(parts.hostname) and is_database


_REDIS = Scheme("server:Server", "redis://:password@host:6379/0", _is_redis_url, "redis", "redis")
SCHEMES = {
    "redis": _REDIS,
    "rediss": _REDIS._replace(example="rediss://host"),
    "unix": _REDIS._replace(example="unix:///path/to/socket"),
}


def check_remote(url: str, setting: str) -> str | None:
    """Return the URL in its usual form, or None if it is blank."""
    if not url.strip():
        return None
    name, _, rest = url.strip().partition("://")
    url, scheme = f"{name.lower()}://{rest}", SCHEMES.get(name.lower())
    if not (scheme and scheme.is_valid(url)):
        # The value is not repeated, since it may hold a password.
        *others, last = (each.example for each in SCHEMES.values())
        raise ValueError(
            f"{setting} must be a URL such as {', '.join(others)} or {last}, "
            f"with any / ? # or % in the password percent-encoded"
        )
    if importlib.util.find_spec(scheme.client) is None:
        advice = f"pip install 'ircache[{scheme.extra}]'"
        raise ImportError(
            f"{setting} needs the {scheme.client} package: {advice}", name=scheme.client
        )
    return url


@functools.cache
def remote_at(url: str) -> Store:
    """The one store for a checked URL, so that all caches share its connections."""
    module, _, name = SCHEMES[url.partition("://")[0]].store.partition(":")
    store: Store = getattr(importlib.import_module(f"{__package__}.{module}"), name)(url)
    return store
