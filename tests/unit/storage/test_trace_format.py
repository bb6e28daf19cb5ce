"""A stored trace: its manifest, its result, and the changes that it repeats."""

import http
import re
from pathlib import Path

from ircache._persistent.reads.manifest import Manifest, describe, loads
from ircache._persistent.results import Surroundings, decode, encode
from ircache._persistent.storage.entry import Record, entry_name, pack, unpack
from ircache._persistent.strict.dsl import Dsl, StrictOrigins
from ircache._persistent.strict.effects import Effects
from ircache._persistent.strict.observer import group_of
from ircache._persistent.strict.values import StrictEncoder
from ircache.integrations.cute._compile import Stored

SAMPLE = Path(__file__).with_name("samples") / "trace.ircache"
NAME = entry_name("cutlass.cute.trace", "ab" * 32)
AROUND = Surroundings(None)
READS = [("class", "dsl", ("Tensor",)), ("global", "dsl", ("Tensor", "load"))]
MANIFEST = Manifest({group_of("dsl", READS): ("cd" * 16,), ("class", "", ("K",)): ("ef" * 16,)})


class Kernel:
    def __init__(self):
        self.threads, self.old, self.stages = 128, None, []

    def trace(self):
        self.threads, self.inner, self.status = 384, Kernel(), http.HTTPStatus.OK
        self.stages.append((self.inner, Kernel))
        del self.old


def effects_of(kernel):
    dsl = Dsl("dsl", (), re.compile("$^"), re.compile("$^"), {}, (), {}, (), ())
    encoder = StrictEncoder(StrictOrigins(effects_of, dsl), dsl)
    return Effects(encoder.digest(kernel).reached, encoder)


def entry():
    effects = effects_of(kernel := Kernel())
    kernel.trace()
    stored = Stored(
        "12" * 16, 1, {"kernel_0": {}}, {"34" * 16: "kernel_0"}, False, effects.changes()
    )
    record = Record("cutlass.cute.trace", "kernels.py:7", 1.5e9, 0.25, {}, MANIFEST.dumps())
    return pack(NAME, record, encode((b"module", *stored), AROUND), None)


def test_a_trace_is_written_and_read_as_it_was():
    assert entry() == SAMPLE.read_bytes()
    record, payload = unpack(NAME, SAMPLE.read_bytes(), None)
    assert list(map(describe, loads(record.manifest).reads)) == ["a definition in dsl", "class K"]
    _, *fields = decode([payload], AROUND)
    kernel = Kernel()
    for change in effects_of(kernel).prepare(Stored(*fields).changes):
        change()
    assert vars(kernel).keys() == {"threads", "stages", "inner", "status"}
    assert (kernel.threads, kernel.inner.threads, kernel.status) == (384, 128, http.HTTPStatus.OK)
    assert kernel.stages == [(kernel.inner, Kernel)]
