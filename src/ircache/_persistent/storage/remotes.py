"""The kinds of remote store, by the scheme of their URL."""

import functools
import importlib.util
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from .stores import Store


class Scheme(NamedTuple):
    """A kind of remote store. Its code and its client are imported when it is first asked."""

    # This is the store's class, as `module:name` in this package. It takes the URL.
    store: str
    # This says what a valid URL is, with `{}` for the scheme.
    form: str
    is_valid: Callable[[str], bool]
    # This is the module that it needs, and the extra of ircache that installs it.
    client: str = ""
    extra: str = ""


def folder_of(url: str) -> str:
    """The path that a `file://` URL names."""
    from urllib.parse import unquote

    return os.path.expanduser(unquote(url.removeprefix("file://").removeprefix("localhost")))


def _is_folder_url(url: str) -> bool:
    return os.path.isabs(path := folder_of(url)) and "\0" not in path


def _is_bucket_url(url: str) -> bool:
    """It takes no keys and no options, so it can be shown."""
    return re.fullmatch(r"\w+://[\w.-]+(/[^/?#@\s]+)*/*", url) is not None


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
    return is_database and re.fullmatch(r"\S+", parts.hostname or "") is not None


_PASSWORD = "with any / ? # or % in the password percent-encoded"
_SERVER = Scheme(
    "server:Server", f"{{}}://:password@host:6379/0, {_PASSWORD}", _is_redis_url, "redis", "redis"
)
_BUCKET = Scheme("bucket:Bucket", "{}://bucket/prefix, with no keys or options", _is_bucket_url)
SCHEMES = {
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys"), _SERVER),
    "unix": _SERVER._replace(form="unix:///path/to/socket"),
    "s3": _BUCKET._replace(client="s3fs", extra="s3"),
    "gs": _BUCKET._replace(client="gcsfs", extra="gcs"),
    "az": _BUCKET._replace(client="adlfs", extra="azure"),
    "file": Scheme("folder:Folder", "file:///full/path/to/folder", _is_folder_url),
}


def check_remote(text: str, setting: str) -> tuple[str, ...]:
    """Return each URL of a setting once, in its usual form."""
    # A space separates only where a URL follows, since a path or a password may hold one.
    urls = re.split(r"""["']?[\s,]+["']?(?=\w+://)""", text.strip().strip("\"'"))
    return tuple(dict.fromkeys(_check_url(url, setting) for url in urls if url))


def _check_url(url: str, setting: str) -> str:
    # No message repeats the value, since it may hold a password.
    name, separator, rest = url.partition("://")
    url, scheme = f"{name.lower()}://{rest}", SCHEMES.get(name := name.lower())
    if not (scheme and separator):
        *others, last = (f"{each}://" for each in SCHEMES)
        raise ValueError(
            f"{setting} takes URLs that start with {', '.join(others)} or {last}, "
            f"with spaces between them"
        )
    if not scheme.is_valid(url):
        raise ValueError(f"{setting} must have a URL such as {scheme.form.format(name)}")
    if scheme.client and importlib.util.find_spec(scheme.client) is None:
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
