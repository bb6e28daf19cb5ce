"""Levels of helpers, each calling the next eight times: inlined, and then outlined."""

import numpy as np
from cpu import compile_module, count_ops
from tiny_dsl import Expr, arith, trace, type_of

import ircache

SIZE = 16


def leaf(x):
    """One step of the logistic map, in five ops."""
    one, rate = (Expr(arith.ConstantOp(type_of(float), n).result) for n in (1.0, 2.9))
    return rate * x * (one - x)


def tower(decorate, levels):
    def level(below):
        def helper(x):
            for _ in range(8):
                x = below(x)
            return x

        return decorate(helper)

    top = decorate(leaf)
    for _ in range(levels):
        top = level(top)
    return lambda i, data: top(data[i])


def main():
    data, answers = np.linspace(0.1, 0.9, SIZE, dtype=np.float32), []
    for label, decorate in (("inlined", lambda function: function), ("outlined", ircache.outline)):
        module = trace(tower(decorate, levels=2), SIZE)
        print(f"{label}: {count_ops(module)} ops")
        answers.append(compile_module(module)(data))
    np.testing.assert_array_equal(*answers)


if __name__ == "__main__":
    main()
