"""Traces a stencil with and without the cache, runs both, and checks them against NumPy."""

import contextlib

import numpy as np
from cpu import compile_module, count_ops
from tiny_dsl import branch, fold, trace

import ircache

SIZE, RADIUS = 64, 2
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


def main():
    signal = np.random.default_rng(0).random(SIZE, np.float32)
    window = np.array([1, 4, 6, 4, 1], np.float32) / 16
    for label, mode in (("without", ircache.disabled), ("with", contextlib.nullcontext)):
        with mode():
            module = trace(sharpen, len(signal), len(window))
        module.operation.verify()
        count = count_ops(module)
        answer = compile_module(module)(signal, window)
        np.testing.assert_allclose(answer, with_numpy(signal, window), atol=1e-5)
        infos = [cached.cache_info() for cached in ircache.caches()]
        hits, misses = sum(info.hits for info in infos), sum(info.misses for info in infos)
        print(f"{label:>7} the cache: {count} ops, {hits} hits, {misses} misses; matches NumPy")
    print(f"\nBoth traces; the first accounts for the bypasses.\n{ircache.report()}")


if __name__ == "__main__":
    main()
