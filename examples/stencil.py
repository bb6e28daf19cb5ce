"""Traces a stencil, compiles it, runs it and checks it against NumPy.

The compiled kernel is kept on disk, so a second run does not compile. `python stencil.py 100` adds
up that many shifted copies of the stencil, which takes much longer to compile.
"""

import os
import sys
import time

import numpy as np
from cpu import count_ops, load, lower
from tiny_dsl import branch, fold, trace

import ircache

SIZE, RADIUS = 1024, 2
SECOND_DERIVATIVE = (-1 / 12, 4 / 3, -5 / 2, 4 / 3, -1 / 12)


def sharpen(i, signal, window):
    """A blur, less the curvature. The edges are copied."""

    def interior():
        blur = fold(2 * RADIUS + 1, 0.0, lambda k, sum_: sum_ + signal[i - RADIUS + k] * window[k])
        for k, weight in enumerate(SECOND_DERIVATIVE):  # Unrolled while tracing.
            blur -= signal[i - RADIUS + k] * weight * 0.5
        return blur

    return branch((i - RADIUS).is_below(SIZE - 2 * RADIUS), interior, lambda: signal[i])


def with_numpy(signal, window):
    result = signal.copy()
    result[RADIUS:-RADIUS] = np.correlate(signal, window - 0.5 * np.array(SECOND_DERIVATIVE))
    return result


def echoes(count):
    """Make a kernel that is the mean of `count` sharpened copies, each one step further on."""

    def kernel(i, signal, window):
        def echo(at):
            return branch(at.is_below(SIZE), lambda: sharpen(at, signal, window), lambda: 0.0)

        total = sharpen(i, signal, window)
        for step in range(1, count):
            total += echo(i + step)
        return total * (1 / count)

    return kernel


@ircache.persistent_cache_ir
def build(module):
    # Nothing tells the cache of this variable. It sees the body read it.
    return lower(module, optimize=os.getenv("OPTIMIZE", "1") == "1")


def main(count):
    signal = np.random.default_rng(0).random(SIZE, np.float32)
    window = np.array([1, 4, 6, 4, 1], np.float32) / 16

    start = time.perf_counter()
    module = trace(echoes(count), len(signal), len(window))
    traced = time.perf_counter()
    ops = count_ops(module)
    kernel = build(module)
    built = time.perf_counter()

    answer = load(kernel)(signal, window)
    padded = np.pad(with_numpy(signal, window), (0, count - 1))
    np.testing.assert_allclose(answer, np.correlate(padded, np.ones(count) / count), atol=1e-5)
    how = "from the cache" if build.cache_info().hits else "compiled"
    print(
        f"{ops} ops in {(traced - start) * 1e3:.0f} ms, "
        f"{how} in {(built - traced) * 1e3:.0f} ms; matches NumPy"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
