"""Python runs this at the start of each process under `ircache run`, which puts it on the path.

That may be any Python, with or without ircache. So the syntax here is that of every release.
"""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]

if sys.version_info >= (3, 11) and "IRCACHE_RUN_COUNTS" in os.environ:
    from importlib.machinery import SourceFileLoader

    # An import would load the package around it, which may be missing or another release.
    _name, _path = "ircache._cli.trigger", os.path.join(os.path.dirname(_folder), "trigger.py")
    exec(SourceFileLoader(_name, _path).get_code(_name) or "", dict(__name__=_name, __file__=_path))  # noqa: C408

# The user's own module takes the place of this one. If there is none, `site` ignores the error.
_self = sys.modules.pop("sitecustomize")  # Python 2 would clear these globals without a reference.
__import__("sitecustomize")
