"""The options of a persistent cache, check mode and the other things that 0.2.0 added."""

import dataclasses
import os
from datetime import timedelta

import numpy as np
from iree.compiler import ir, passmanager

import ircache

SOURCE = "func.func private @unused()"
settings = {"level": 1}


@dataclasses.dataclass
class Tile:
    sizes: tuple


class Target:
    def __init__(self, name):
        self.name = name


ircache.register_key(Target, lambda target: target.name)


@ircache.persistent_cache_ir(name="lower", locations=False, host=False, ignore=["verbose"])
def lower(module, verbose=False):
    passmanager.PassManager.parse("builtin.module(symbol-dce)").run(module.operation)
    return module, {"bytes": b"\0", "numbers": [1, -0.0, 2j, True, None]}


@ircache.persistent_cache_ir(name="describe", depends_on=lambda: os.environ.get("SUFFIX"))
def describe(tile, target, array):
    return f"{tile.sizes} {target.name} {array.sum()} {os.environ.get('SUFFIX')}"


@ircache.persistent_cache_ir(name="keyed", key=lambda text, log: text.lower())
def keyed(text, log):
    return text.lower()


@ircache.persistent_cache_ir(name="grow")
def grow(items):
    items.append(0)
    return len(items)


@ircache.ttl_cache_ir(name="level", ttl=timedelta(hours=1), depends_on=lambda: settings["level"])
def level():
    return settings["level"]


@ircache.lru_cache_ir(name="careless")
def careless():
    return settings["level"]


with ir.Context():
    module = ir.Module.parse(SOURCE)
    for verbose in (False, True):
        lowered, data = lower(module, verbose)
        print("unused" in str(lowered), "unused" in str(module), data)
for suffix in ("a", "b", "a"):
    os.environ["SUFFIX"] = suffix
    print(describe(Tile((4, 8)), Target("cpu"), np.arange(4)))
print(keyed("A", object()), keyed("a", object()), grow([]))
print(grow.cache_stats().bypasses, keyed.cache_stats().storage.disk_hits)
print(keyed.cache_explain("A", None).outcome, keyed.cache_explain("b", None).outcome)

with ircache.subscribe(lambda event: print(event.kind, event.source, event.waited)):
    keyed("A", None)

print(level(), careless())
settings["level"] = 2
with ircache.checking():
    print(level(), keyed("a", None))
    try:
        careless()
    except ircache.CacheMismatch:
        print("mismatch")
