"""Kernels whose host code stores 1, until one thing changes and it stores 2.

    python trace_samples.py same|changed [name ...]

It compiles and calls the kernels of the package `samples`, which `write` makes, and prints JSON.
"""

import ctypes
import importlib
import json
import sys
import textwrap
from typing import NamedTuple

import pytest

KERNEL = """
import cutlass
import cutlass.cute as cute

from . import {name}_helper as helper

{top}


class Base:
    C = 1


def make(n=1):
    class Kernel(Base):
        def __init__(self):
            self.a = 1

        @cute.jit
        def __call__(self, p: cute.Pointer):
            {before}
            cute.make_tensor(p, cute.make_layout(1))[0] = cutlass.Int32({value})

    return Kernel()
"""


class Sample(NamedTuple):
    value: str
    # These two run before the compile, with the names `k`, `helper`, `kernel` and `patch`.
    change: str = ""
    setup: str = ""
    helper: str = ""
    top: str = ""
    before: str = "pass"
    # This replaces the last `1` of the helper's source or of the kernel's with `2`.
    edit: str = ""
    # If the trace cannot be skipped, the reason has this text.
    refused: str = ""


def function(body, imports=""):
    return f"{imports}\ndef f():\n{textwrap.indent(body, '    ')}"


F = "helper.f()"
TILE = "patch.setenv('TILE', '2')"
TYPING = "cutlass.base_dsl.typing"
SAMPLES = {
    "global": Sample("G", "k.G = 2", top="G = 1"),
    "closure": Sample("n", "kernel = k.make(2)"),
    "attribute": Sample("self.a", "kernel.a = 2"),
    "class_attribute": Sample("self.C", "k.Base.C = 2"),
    "added_attribute": Sample("getattr(self, 'extra', 1)", "k.Base.extra = 2"),
    "added_global": Sample("getattr(helper, 'EXTRA', 1)", "helper.EXTRA = 2"),
    "computed_name": Sample("getattr(helper, 'T' + str(self.a))", "helper.T1 = 2", helper="T1 = 1"),
    "settings_object": Sample(
        "helper.cfg.tile", "helper.cfg.tile = 2", helper="class C: pass\ncfg = C()\ncfg.tile = 1"
    ),
    "override": Sample(
        "helper.B().f()",
        "helper.B.f = lambda self: 2",
        helper="class A:\n    def f(self): return 1\nclass B(A): pass",
    ),
    "property": Sample(
        "helper.A().p",
        "helper.A.p = property(lambda self: 2)",
        helper="class A:\n    p = property(lambda self: 1)",
    ),
    "default": Sample(F, "helper.f.__defaults__ = (2,)", helper="def f(x=1): return x"),
    "keyword": Sample(F, "helper.f.__kwdefaults__['x'] = 2", helper="def f(*, x=1): return x"),
    "swapped_code": Sample(
        F, "helper.f.__code__ = (lambda: 2).__code__", helper=function("return 1")
    ),
    "registry": Sample(
        "helper.TABLE['f']()", "helper.TABLE['f'] = lambda: 2", helper="TABLE = {'f': lambda: 1}"
    ),
    "single_dispatch": Sample(
        "helper.f(0)",
        "helper.f.register(int, lambda x: 2)",
        helper="import functools\n@functools.singledispatch\ndef f(x): return 1",
    ),
    "annotation": Sample(
        "typing.get_type_hints(helper.A)['x'].width // 16",
        "helper.T = cutlass.Int32",
        top="import typing",
        helper="from cutlass import Int16 as T\nclass A:\n    x: 'T'",
    ),
    "beside_a_collector_callback": Sample(
        "helper.G + 0 * len([[] for _ in builtins.range(5000)])",
        "helper.G = 2",
        setup="import gc, time; gc.callbacks.append(lambda *_: time.time())",
        top="import builtins",
        helper="G = 1",
    ),
    "context_variable": Sample(
        "helper.V.get()",
        "helper.V.set(2)",
        helper="import contextvars\nV = contextvars.ContextVar('V', default=1)",
    ),
    "thread_local": Sample(
        "getattr(helper.L, 'x', 1)",
        "helper.L.x = 2",
        helper="import threading\nL = threading.local()",
    ),
    "variable": Sample(F, TILE, helper=function("return int(os.getenv('TILE', 1))", "import os")),
    "variable_at_import": Sample(
        "helper.G",
        f"{TILE}; importlib.reload(helper)",
        helper="import os\nG = int(os.getenv('TILE', 1))",
    ),
    "variable_behind_a_filled_memo": Sample(
        F,
        f"{TILE}; helper.f.cache_clear(); helper.f(); patch.undo()",
        setup=F,
        helper=function(
            "return int(os.getenv('TILE', 1))", "import functools, os\n@functools.cache"
        ),
    ),
    "filled_memo_with_a_computed_name": Sample(
        "getattr(helper.A, 'tile' + str(self.a))()",
        "helper.G = 2; helper.A.tile1.cache_clear(); helper.A.tile1(); helper.G = 1",
        setup="helper.A.tile1()",
        helper="from functools import cache\nG = 1\n"
        "class A:\n    @staticmethod\n    @cache\n    def tile1(): return G",
    ),
    "late_import": Sample(F, TILE, helper=function("from . import late\nreturn late.G")),
    "file": Sample(
        F,
        "Path('data').write_text('2')",
        setup="Path('data').write_text('1')",
        helper=function("with open('data') as file: return int(file.read())"),
    ),
    "edited_helper": Sample(F, helper=function("return 1"), edit="helper"),
    "edited_jit_helper": Sample(
        F, helper=function("return 1", "import cutlass.cute as cute\n@cute.jit"), edit="helper"
    ),
    "edited_kernel": Sample("1", edit="kernel"),
    "method_of_the_dsl": Sample(
        "cutlass.Int32(0) + 1", f"patch.setattr({TYPING}.Numeric, '__add__', lambda a, b: 2)"
    ),
    "override_in_the_dsl": Sample(
        "cutlass.Int32(0) + 1",
        "patch.setattr(cutlass.Int32, '__add__', lambda a, b: 2, raising=False)",
    ),
    "function_of_the_dsl": Sample("cute.rank((4,))", "patch.setattr(cute, 'rank', lambda x: 2)"),
    "swap_in_the_dsl": Sample("cute.depth((4, 4))", "patch.setattr(cute, 'depth', cute.rank)"),
    "data_on_the_dsls_class": Sample(
        "getattr(cutlass.Int32, '_mine', 1)",
        "patch.setattr(cutlass.Int32, '_mine', 2, raising=False)",
    ),
    "private_data_of_the_dsl": Sample(
        "cutlass.Int16.width // 16", "patch.setattr(cutlass.Int16, 'width', 32)"
    ),
    "native_function": Sample(
        "math.floor(1.5)", "patch.setattr(k.math, 'floor', k.math.ceil)", top="import math"
    ),
    "standard_function": Sample(
        "len(textwrap.wrap('a b'))",
        "patch.setattr(k.textwrap.TextWrapper, '_split', lambda *_: ['a' * 70, 'b'])",
        top="import textwrap",
    ),
    "standard_default": Sample(
        "len(textwrap.wrap('a b'))",
        "patch.setattr(k.textwrap.wrap, '__defaults__', (1,))",
        top="import textwrap",
    ),
    "builtin": Sample(
        F, "patch.setattr('builtins.pow', lambda a, b: 2)", helper=function("return pow(1, 1)")
    ),
    "shadowed_builtin": Sample(F, "helper.abs = lambda a: 2", helper=function("return abs(1)")),
    "module_in_a_default": Sample(
        F,
        "patch.setattr('math.floor', helper.math.ceil)",
        helper="import math\ndef f(module=math): return module.floor(1.5)",
    ),
    "computed_native_member": Sample(
        "getattr(helper.A, 'f' + str(1))(1.5)",
        "helper.A.f1 = staticmethod(helper.math.ceil)",
        helper="import math\nclass A:\n    f1 = staticmethod(math.floor)",
    ),
    "computed_native_property": Sample(
        "getattr(helper.A(), 'p' + str(1))",
        "helper.A.p1 = property(helper.g('b'))",
        helper="from operator import attrgetter as g\nclass A: a, b, p1 = 1, 2, property(g('a'))",
    ),
    "inside_a_held_module": Sample(
        "f(helper)",
        "helper.settings.G = 2",
        helper="from . import settings",
        top="def f(module): return module.settings.G",
    ),
    "inside_the_held_dsl": Sample(
        "helper.f(cute)",
        "patch.setattr(cute.arch, 'WARP_SIZE', 64)",
        helper="def f(module): return module.arch.WARP_SIZE // 32",
    ),
    "docstring": Sample("len(helper.f.__doc__)", "helper.f.__doc__ = 'ab'", helper="def f(): 'a'"),
    "class_name": Sample("len(helper.A.__name__)", "helper.A.__name__ = 'AB'", helper="class A: 0"),
    "virtual_subclass": Sample(
        "1 + issubclass(helper.A, helper.Integral)",
        "helper.Integral.register(helper.A)",
        helper="from numbers import Integral\nclass A: pass",
    ),
    "reducer": Sample(
        "helper.copy.copy(helper.A()).x",
        "helper.copyreg.pickle(helper.A, lambda a: (helper.B, ()))",
        helper="import copy, copyreg\nclass A: x = 1\nclass B: x = 2",
    ),
    "own_object": Sample("self.a // 2", "compile(kernel)", before="self.a *= 2"),
    "counter": Sample(
        F, F, helper=function("global N\nN += 1\nreturn N", "N = 0"), refused="changes global"
    ),
    "assigned_global": Sample(
        "helper.f() + self.a - 1",
        "kernel.a = 2",
        helper=function("global WAS_TRACED\nWAS_TRACED = True\nreturn 1"),
        refused="changes global",
    ),
    "assigned_variable": Sample(
        "helper.f() + self.a - 1",
        "kernel.a = 2",
        helper=function("os.environ['WAS_TRACED'] = '1'\nreturn 1", "import os"),
        refused="sets variable WAS_TRACED",
    ),
    "decimal": Sample(
        F,
        "patch.setattr(helper.decimal.getcontext(), 'rounding', 'ROUND_HALF_UP')",
        helper=function("return int(decimal.Decimal('0.5').to_integral()) + 1", "import decimal"),
        refused="not known to be pure",
    ),
    "time_zone": Sample(
        F,
        "patch.setenv('TZ', 'XXX-1'); time.tzset()",
        setup="import time; patch.setenv('TZ', 'UTC'); time.tzset()",
        helper=function(
            "return datetime.fromtimestamp(3600).hour", "from datetime import datetime"
        ),
        refused="not known to be pure",
    ),
    "native_call": Sample(
        F,
        "helper.c.umask(2)",
        setup="helper.c.umask(1)",
        helper=function("return c.umask(0o22)", "import ctypes\nc = ctypes.CDLL(None)"),
        refused="global c",
    ),
    "random": Sample(
        F,
        "helper.random.seed(0)",
        setup="helper.random.seed(1)",
        helper=function("return 1 + round(random.random())", "import random"),
        refused="Random",
    ),
    "thread": Sample(
        F,
        "helper.G = 2",
        helper=function(
            "with futures.ThreadPoolExecutor() as pool: return pool.submit(lambda: G).result()",
            "from concurrent import futures\nG = 1",
        ),
        refused="thread",
    ),
    "reflection": Sample(
        F,
        "helper.G1 = 2",
        helper=function("return globals()['G' + str(1)]", "G1 = 1"),
        refused="globals",
    ),
    "module_in_a_closure": Sample(
        F,
        "helper.os.umask(2)",
        setup="helper.os.umask(1)",
        helper="import os\nf = (lambda module: lambda: module.umask(0o22))(os)",
        refused="module os",
    ),
    "module_passed_on": Sample(
        F,
        "os.umask(2)",
        setup="import os; os.umask(1)",
        helper=function("import os\nreturn (lambda module: module.umask(0o22))(os)"),
        refused="module os",
    ),
    "module_inside_a_held_one": Sample(
        "f(helper)",
        "helper.os.umask(2)",
        setup="helper.os.umask(1)",
        helper="import os",
        top="def f(module): return module.os.umask(0o22)",
        refused="posix.umask",
    ),
    "home": Sample(
        F,
        "patch.setenv('HOME', '/2')",
        setup="patch.setenv('HOME', '/1')",
        helper=function("return int(Path.home().name)", "from pathlib import Path"),
        refused="home",
    ),
    "address": Sample(
        F,
        "helper.view = helper.array[2:3]",
        helper=function(
            "return view.ctypes.data - array.ctypes.data",
            "import numpy\narray = numpy.zeros(4, 'int8')\nview = array[1:2]",
        ),
        refused="address",
    ),
    "subclasses": Sample(
        F,
        "class C(helper.A): pass",
        helper=function("return len(A.__subclasses__())", "class A: pass\nclass B(A): pass"),
        refused="__subclasses__",
    ),
}


def write(folder, is_edited=False):
    """Make the package `samples` in a folder."""
    package = folder / "samples"
    package.mkdir(parents=True, exist_ok=True)
    files = {"__init__": "", "late": "import os\nG = int(os.getenv('TILE', 1))"}
    files["settings"] = "G = 1"
    for name, sample in SAMPLES.items():
        files[f"{name}_kernel"] = KERNEL.format(name=name, **sample._asdict())
        files[f"{name}_helper"] = sample.helper
        if is_edited and sample.edit:
            edited = f"{name}_{sample.edit}"
            files[edited] = "(1 + 1)".join(files[edited].rsplit("1", 1))
    for name, source in files.items():
        (package / f"{name}.py").write_text(source + "\n")


def main(mode, *names):
    from ircache.integrations import cute as integration

    integration.install(skip_tracing=True)
    from pathlib import Path

    import cutlass
    from cutlass import cute
    from cutlass.cute.runtime import make_ptr

    import ircache

    sys.path.append(str(Path("site-packages").resolve()))
    number, events, results = ctypes.c_int32(), [], {}
    pointer = make_ptr(cutlass.Int32, ctypes.addressof(number))
    ircache.subscribe(lambda event: event.cache == "cutlass.cute.trace" and events.append(event))

    def compile(kernel):
        return cute.compile(kernel, pointer)

    for name in names:
        k, sample = importlib.import_module(f"samples.{name}_kernel"), SAMPLES[name]
        with pytest.MonkeyPatch.context() as patch:
            scope = {"k": k, "helper": k.helper, "kernel": k.make(), "patch": patch}
            scope |= {"cutlass": cutlass, "cute": cute, "compile": compile}
            scope |= {"importlib": importlib, "Path": Path}
            exec(sample.setup, scope)
            exec(sample.change if mode == "changed" else "", scope)
            compile(scope["kernel"])(pointer)
        results[name] = number.value, events[-1].kind, events[-1].explanation or events[-1].detail
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
