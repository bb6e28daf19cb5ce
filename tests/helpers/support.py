"""The binding under test, and the little IR that the tests build with it."""

import concurrent.futures
import contextlib
import functools
import importlib
import os
import pkgutil
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import cachetools

import ircache
from ircache._persistent.storage.disk import Disk

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "iree": "iree.compiler",
    "upstream": "mlir",
    "jax": "jaxlib.mlir",
    "cute": "cutlass._mlir",
    "circt": "circt",
}
BINDING = os.environ.get("IRCACHE_TEST_BINDING", "iree")
PACKAGE = PACKAGES[BINDING]

ir = importlib.import_module(f"{PACKAGE}.ir")
native = sys.modules[ir.Value.__module__.rpartition(".")[0]]
PassManager = native.passmanager.PassManager
# Where a binding looks handles up by address, a stale one breaks a new op, cache or not.
ALLOWS_STALE_HANDLES = not hasattr(ir.Context, "_get_live_operation_count")

if BINDING == "jax":
    from jaxlib.mlir.dialects import mhlo

    try:
        from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    except ImportError:  # jaxlib 0.5 has another name for it.
        from jaxlib.mlir._mlir_libs import register_jax_dialects as _jax_mlir_ext

    mhlo.register_mhlo_passes()

POLICIES = {
    "lru": ircache.lru_cache_ir,
    "ttl": ircache.ttl_cache_ir,
    "weak_keys": ircache.weak_cache_ir,
    "weak_values": functools.partial(ircache.weak_cache_ir, weak="values"),
    "lfu": lambda maxsize=128, **options: ircache.cached_ir(
        lambda: cachetools.LFUCache(maxsize), **options
    ),
}

# Freed memory is overwritten, so that a use after free shows.
POISON = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}


def import_extensions():
    """Import each of the binding's extension modules, and return their names."""
    libraries = importlib.import_module(f"{PACKAGE}._mlir_libs")
    found = [module.name for module in pkgutil.iter_modules(libraries.__path__)]
    names = [f"{libraries.__name__}.{name}" for name in found if not name.startswith("lib")]
    for name in names:
        importlib.import_module(name)
    return names


def register_dialects(context):
    if BINDING == "jax":
        registry = ir.DialectRegistry()
        _jax_mlir_ext.register_dialects(registry)
        context.append_dialect_registry(registry)
    if BINDING == "circt":
        importlib.import_module("circt").register_dialects(context)


def new_context():
    context = ir.Context()
    register_dialects(context)
    if BINDING == "jax":
        context.load_all_available_dialects()
    if BINDING == "circt":
        context.get_dialect_descriptor("func")
    context.allow_unregistered_dialects = True
    context.enable_multithreading(False)
    return context


@contextlib.contextmanager
def building(context=None):
    with context or new_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            yield module


def i32():
    return ir.IntegerType.get_signless(32)


def constant(value, *, loc=None, ip=None):
    kind, attr = (
        (ir.F32Type.get(), ir.FloatAttr) if isinstance(value, float) else (i32(), ir.IntegerAttr)
    )
    attributes = {"value": attr.get(kind, value)}
    op = ir.Operation.create("arith.constant", [kind], attributes=attributes, loc=loc, ip=ip)
    return ir.Value(op.result)


def binary(name, left, right):
    return ir.Value(ir.Operation.create(name, [left.type], [left, right]).result)


add = functools.partial(binary, "arith.addi")
mul = functools.partial(binary, "arith.muli")


def _pointer_type():
    """Every binding has one of these two dialects."""
    with contextlib.suppress(ValueError, IndexError):
        ir.Context.current.get_dialect_descriptor("memref")
        return "memref", ir.MemRefType.get([], i32())
    return "llvm", ir.Type.parse("!llvm.ptr")


def allocate():
    """Emit a variable that holds an i32."""
    dialect, kind = _pointer_type()
    if dialect == "memref":
        operands, attributes = [], {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 0])}
    else:
        operands, attributes = [constant(1)], {"elem_type": ir.TypeAttr.get(i32())}
    return ir.Value(ir.Operation.create(f"{dialect}.alloca", [kind], operands, attributes).result)


def load(pointer):
    return ir.Value(ir.Operation.create(f"{_pointer_type()[0]}.load", [i32()], [pointer]).result)


def store(value, pointer):
    ir.Operation.create(f"{_pointer_type()[0]}.store", [], [value, pointer])


def use(*values, ip=None):
    """An op that no pass removes."""
    return ir.Operation.create("test.use", operands=list(values), ip=ip).operation


def region(name="test.region"):
    """Emit an op with one block, and return the block."""
    # MLIR takes an unknown op with a single region for a possible symbol table.
    return ir.Operation.create(name, regions=2).regions[0].blocks.append()


def submodule(name, kind="builtin.module"):
    attributes = {"sym_name": ir.StringAttr.get(name)}
    block = ir.Operation.create(kind, attributes=attributes, regions=1).regions[0].blocks.append()
    if kind == "gpu.module" and ir.Context.current.is_registered_operation("gpu.module_end"):
        ir.Operation.create("gpu.module_end", ip=ir.InsertionPoint(block))
    return block


def declare(name, inputs=(), visibility="private"):
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get(visibility),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(inputs), [])),
    }
    return ir.Operation.create("func.func", attributes=attributes, regions=1).operation


@contextlib.contextmanager
def function(name, *inputs):
    """Build the body of a public function, and yield its arguments."""
    block = declare(name, inputs, "public").regions[0].blocks.append(*inputs)
    with ir.InsertionPoint(block):
        yield [ir.Value(argument) for argument in block.arguments]
        ir.Operation.create("func.return")


def value_of(result):
    attribute = result.owner.attributes["value"]
    is_float = result.type == ir.F32Type.get()
    return (ir.FloatAttr if is_float else ir.IntegerAttr)(attribute).value


def ops(root, name=None):
    found = []

    def visit(op):
        if name in (None, op.name):
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit)
    return found


def run_passes(module, pipeline):
    # By default older releases disown every handle after a run, open insertion points included.
    options = {"invalidate_ops": False} if "invalidate_ops" in PassManager.run.__doc__ else {}
    passes = PassManager.parse(f"builtin.module({pipeline})", module.context)
    passes.run(module.operation, **options)


def counts(cached):
    """Hits, misses and bypasses."""
    stats = cached.cache_stats()
    return stats.hits, stats.misses, sum(stats.bypasses.values())


def in_threads(work, count):
    """Run `work(1)` to `work(count)` at once, switching often. Any failure is raised here."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            list(pool.map(work, range(1, count + 1)))
    finally:
        sys.setswitchinterval(interval)


def python(*args, env=(), check=True, cwd=None):
    folders = [ROOT / "tests/helpers", ROOT / "tests/unit", os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(map(str, filter(None, folders)))
    env = {**os.environ, **POISON, "PYTHONPATH": path, **dict(env)}
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        env=env,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not check or done.returncode == 0, f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def script(source, **options):
    """Run source in a new process, and return what it printed."""
    return python("-c", textwrap.dedent(source), **options).stdout.strip()


def run_page(path, folder):
    """Run a page's Python blocks as one script, which must print just what `# ->` comments say."""
    source = "".join(re.findall(r"```python\n(.*?)```", (ROOT / path).read_text(), re.DOTALL))
    (folder / "page.py").write_text(source)
    printed = python("page.py", cwd=folder).stdout.splitlines()
    assert source and printed == re.findall(r"# -> (.*)", source), printed


class Wrapped(ir.Value):
    """A DSL's Value, whose == emits an op."""

    def __init__(self, value, signed=True):
        super().__init__(value)
        self.signed = signed

    def __eq__(self, other):
        return Scalar(ir.Value(ir.Operation.create("test.cmp", [i32()], [self, other]).result))


class Scalar:
    """A DSL's scalar, which holds a Value or a number. Its == gives one that refuses bool()."""

    def __init__(self, value):
        self.value = value

    def ir_value(self):
        if isinstance(self.value, int):
            self.value = constant(self.value)
        return self.value

    def __eq__(self, other):
        return Wrapped(self.ir_value()) == Wrapped(other.ir_value())

    def __hash__(self):
        return 7

    def __bool__(self):
        raise RuntimeError("a dynamic value has no truth")


class Thing:
    """Hashed by identity, and takes weak references."""


def records(store):
    """What each entry in a persistent store says of itself."""
    disk = Disk(str(store), 0)
    return [disk.record(entry.name) for entry in disk.entries()]


def compiles_of(example, folder, *edits):
    """Whether an example compiles in a first process, in a second, and after each edit."""
    source, found = (ROOT / f"examples/compile_once_{example}.py").read_text(), []
    assert all(old in source for old, _ in edits)
    for seed, (old, new) in enumerate([("", ""), ("", ""), *edits]):
        (folder / "example.py").write_text(source.replace(old, new))
        done = python(folder / "example.py", env={"PYTHONHASHSEED": str(seed)})
        found.append("compiling" in done.stdout)
    return found
