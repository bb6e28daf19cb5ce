"""The key's recipe and the manifest's format are pinned, since entries rest on them.

After a deliberate change, run this file as a script with each version of Python.
"""

import collections
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

from support import records

from ircache import persistent_cache_ir
from ircache._persistent.reads import manifest

SAMPLES = Path(__file__).with_name("recipe.json")
PYTHON = "Python {}.{}".format(*sys.version_info)
VALUES = {
    "atoms": (None, ..., True, 1, -(2**70), 1.5, -0.0, "é\ud800", b"\0", "long" * 100),
    "containers": [(), [], {"b": 1, "a": 2}, {"x", "y", "z"}, frozenset(), bytearray(b"a")],
    "others": (1j, range(3), slice(1, None), collections.OrderedDict(a=1), int, len),
}
SOURCE = """
import os
PIPELINE = "cse"
class Options:
    level = 2
def helper(name, suffix="!"):
    return name + suffix
def build(atoms, containers, others):
    with open("input.txt") as file, open("output.txt", "w") as output:
        output.write(file.read())
    return helper(PIPELINE), Options().level, os.getenv("NO_SUCH_VARIABLE"), os.listdir("empty")
"""
OF_CODE = (
    "function",
    "parameter 'others'",
    "global helper",
    "global Options",
    "global os",
    "global open",
)


def record_in(folder):
    os.chdir(folder)
    Path("input.txt").write_text("text"), Path("empty").mkdir()
    namespace = {"__name__": "sample"}
    exec(SOURCE, namespace)
    persistent_cache_ir(namespace["build"], host=False, directory="store")(**VALUES)
    (record,) = records("store")
    return record


def samples(record):
    """The digests that hold for every Python, and those of code, which hold for this one."""
    found = {"any Python": {}, PYTHON: {}}
    for label, digest in record.parts.items():
        if label not in ("python", "platform"):
            found[PYTHON if label.startswith(OF_CODE) else "any Python"][label] = digest
    stored = json.loads(record.manifest)
    assert (stored.keys(), stored["version"]) == ({"version", "reads", "warnings"}, 1)
    for read, digests in stored["reads"]:
        is_of_code = manifest.describe(read).startswith(OF_CODE) or read[0] == "sharing"
        # Which shared libraries and settings there are depends on what the process has loaded.
        if read[0] not in ("library", "setting", "leaf"):
            found[PYTHON if is_of_code else "any Python"][json.dumps(read)] = digests
    return found


def test_the_parts_and_the_reads_are_as_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = json.loads(SAMPLES.read_text())
    assert samples(record_in(tmp_path)) == {name: stored[name] for name in ("any Python", PYTHON)}


def test_the_key_is_a_digest_of_its_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = record_in(tmp_path).parts
    digest = hashlib.sha256(f"ircache key 2{sorted(parts.items())!a}".encode()).hexdigest()
    assert [path.stem for path in tmp_path.glob("store/*/*.ircache")] == [digest]
    assert {"python", "platform"} <= parts.keys()


if __name__ == "__main__":
    stored = json.loads(SAMPLES.read_text()) if SAMPLES.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        stored |= samples(record_in(folder))
    SAMPLES.write_text(json.dumps(stored, indent=2, sort_keys=True) + "\n")
