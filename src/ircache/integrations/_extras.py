"""The error for an extra that is not installed."""

import importlib.util


def require(module: str, *, package: str, extra: str) -> None:
    """Raise an `ImportError` that says what to install, unless `module` can be imported."""
    try:
        found = importlib.util.find_spec(module) is not None
    except ImportError:
        found = False
    if not found:
        raise ModuleNotFoundError(
            f"ircache.integrations.{extra} needs {package}: run `pip install {package}`, "
            f"or install ircache with its extra, ircache[{extra}]",
            name=module,
        )
