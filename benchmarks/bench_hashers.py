"""Each hasher on long text, beside a plain dict."""

import gc
import tracemalloc

from harness import QUICK, race, table

import ircache


def plain_dict(function):
    results = {}
    return lambda text: (
        results[text] if text in results else results.setdefault(text, function(text))
    )


CACHES = {"dict": plain_dict} | {
    f"hasher={hasher!r}": ircache.lru_cache_ir(hasher=hasher)
    for hasher in (None, "xxh3", "sha256", "blake2b")
}


def retained_mb(decorate, size):
    cached = decorate(len)
    cached("x" * 2000)
    tracemalloc.start()
    for n in range(100):
        cached(f"{n:{size}}")
    gc.collect()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return used / 1e6


def main():
    for size in (500_000,) if QUICK else (500_000, 5_000_000):
        text = "x" * size
        contenders = {
            name: {"f": decorate(len), "text": text, "head": text[1:]}
            for name, decorate in CACHES.items()
        }
        same, equal = (race(call, contenders) for call in ("f(text)", "f(head + 'x')"))
        rows = [
            [
                name,
                f"{same[name] / 1e3:.2f}",
                f"{equal[name] / 1e3:,.0f}",
                f"{equal[name] / equal['dict']:.2f}",
                f"{retained_mb(decorate, size):.2f}",
            ]
            for name, decorate in CACHES.items()
        ]
        headings = ["", "µs, same object", "µs, new copy", "against dict", "MB for 100 entries"]
        table(f"Text of {size:,} characters", headings, rows)


if __name__ == "__main__":
    main()
