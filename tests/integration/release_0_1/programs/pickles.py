"""Pickles one of everything that 0.1.0 hands out, and prints what the pickle holds."""

import json
import pickle
import sys

import ircache

events = []
cached = ircache.lru_cache_ir(1, name="sample")(len)
with ircache.subscribe(events.append):
    cached("a"), cached("a"), cached("bc"), cached(memoryview(bytearray(2)))
records = [
    cached.cache_info(),
    cached.cache_stats(),
    cached.cache_explain("bc"),
    *cached.cache_entries(),
    *events,
    *ircache.BypassReason,
    *ircache.EvictionCause,
]
report = ircache.report()
public = {name: getattr(ircache, name) for name in ircache.__all__}
with open(sys.argv[1], "wb") as file:
    pickle.dump((public, records, report), file)
print(json.dumps({"records": list(map(repr, records)), "report": report.to_dict()}, indent=2))
