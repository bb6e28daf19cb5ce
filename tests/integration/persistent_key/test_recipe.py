"""The recipe is pinned, since any change to it makes every stored entry useless.

After a deliberate change, run this file as a script with each version of Python.
"""

import collections
import hashlib
import json
import sys
from pathlib import Path

from ircache._persistent.key.maker import KeyMaker
from ircache._persistent.key.parts import Part

SAMPLES = Path(__file__).with_name("recipe.json")
PYTHON = "Python {}.{}".format(*sys.version_info)
VALUES = {
    "atoms": (None, ..., True, 1, -(2**70), 1.5, -0.0, "é\ud800", b"\0", "long" * 100),
    "containers": [(), [], {"b": 1, "a": 2}, {"x", "y", "z"}, frozenset(), bytearray(b"a")],
    "others": (1j, range(3), slice(1, None), collections.OrderedDict(a=1), int, len),
}
SOURCE = """
PIPELINE = "cse"
class Options:
    level = 2
def helper(name, suffix="!"):
    return name + suffix
def build(module):
    return helper(PIPELINE), Options(), [item for item in module]
"""


def key():
    namespace = {"__name__": "sample"}
    exec(SOURCE, namespace)
    return KeyMaker(namespace["build"], host=False).key([Part(*each) for each in VALUES.items()])


def samples():
    """The digests that hold for every Python, and those of code, which hold for this one."""
    parts = {
        label: part for label, part in key().parts.items() if label not in ("python", "platform")
    }
    code = {
        label: parts.pop(label) for label in list(parts) if label.startswith(("function", "class"))
    }
    return {"any Python": parts, PYTHON: code}


def test_the_parts_are_as_stored():
    stored = json.loads(SAMPLES.read_text())
    assert samples() == {name: stored[name] for name in ("any Python", PYTHON)}


def test_the_key_is_a_digest_of_its_parts():
    digest, parts = key()
    text = "ircache key 1" + ascii(dict(sorted(parts.items())))
    assert digest == hashlib.sha256(text.encode()).hexdigest()
    assert {"python", "platform"} <= parts.keys()


if __name__ == "__main__":
    stored = json.loads(SAMPLES.read_text()) if SAMPLES.exists() else {}
    SAMPLES.write_text(json.dumps(stored | samples(), indent=2, sort_keys=True) + "\n")
