"""Random programs, run with and without the cache.

    python tests/differential/state_machine.py [--steps N] [--sabotage PART] [--collect]

It prints the steps taken, and a digest of every count and event, which both implementations share.
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import gc
import hashlib
import itertools
import random
import sys
import weakref

import cachetools
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import (
    ALLOWS_STALE_HANDLES,
    POLICIES,
    Wrapped,
    add,
    allocate,
    constant,
    declare,
    i32,
    ir,
    load,
    mul,
    new_context,
    region,
    run_passes,
    store,
    use,
    value_of,
)

import ircache


def ticking():
    return itertools.count().__next__


ALL_POLICIES = POLICIES | {
    "expiring": lambda size, **options: ircache.ttl_cache_ir(size, 40, ticking(), **options),
    "fifo": lambda size, **options: ircache.cached_ir(
        lambda: cachetools.FIFOCache(size), **options
    ),
}
EDITS = ("erase", "detach", "move", "append", "set attribute", "set operand")
ATTRIBUTE_ROLES = ("argument", "wrapped", "used", "inside", "around")


@dataclasses.dataclass
class Tensor:
    value: object
    builder: object = None


class Builder:
    """It keeps every handle that it has seen, although passes and edits free them."""

    def __init__(self):
        self.emitted, self.ip, self.scale = [], None, 1

    def factor(self):
        return constant(self.scale)

    def tensor(self, n):
        return Tensor(constant(n), self)

    def place(self):
        """A body that read `self.ip` itself would miss whenever that is rebound."""
        return self.ip

    def at_own_ip(self, n, is_wrapped):
        with self.place():
            return Tensor(constant(n)) if is_wrapped else constant(n)


offset = 0


def shifted(n):
    return constant(n + offset)


def region_of(n):
    """An op that holds the constant `n`, and stands for it."""
    op = ir.Operation.create("test.holder", [i32()], regions=2)
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        use(constant(n))
    return ir.Value(op.result)


def held_by(op):
    return op.regions[0].blocks[0].operations[0].operation


def level():
    """An attribute of the op around the insertion point."""
    attributes = ir.InsertionPoint.current.block.owner.attributes
    return ir.IntegerAttr(attributes["test.level"]).value if "test.level" in attributes else 0


class World:
    """Runs steps. `decorate(function, **options)` is a cache, or changes nothing."""

    def __init__(self, decorate, outline):
        self.calls, self.runs, self.cached = collections.Counter(), collections.Counter(), {}
        self.contexts = {}
        self.modules = []
        self.frames = []  # What is entered, and the insertion point and module that then hold.
        self.sinks = 0
        self.has_moved = False  # After a move, ircache no longer knows a scope's module.

        def helper(name, body, decorate=decorate, **options):
            @functools.wraps(body)
            def counted(*args, **kwargs):
                self.runs[name] += 1
                return body(*args, **kwargs)

            def call(*args, **kwargs):
                self.calls[name] += 1
                return self.cached[name](*args, **kwargs)

            self.cached[name] = decorate(counted, name=name, **options)
            return call

        self.constant = helper("constant", constant)
        self.add = helper("add", add)
        self.read = helper("read", value_of)
        self.read_operand = helper("read_operand", lambda x: value_of(x.owner.operands[0]))
        self.total = helper("total", lambda items: self.constant(sum(items)))
        self.by_sign = helper("by_sign", lambda x: mul(x, self.constant(2 + x.signed)))
        self.vector = helper("vector", lambda n: ir.VectorType.get([n], i32()), scope="context")
        self.symbol = helper("symbol", self._declare_once, scope="module")
        self.scaled = outline(lambda x, n: mul(x, constant(n)))
        self.builder = Builder()
        self.tensor = helper("tensor", Builder.tensor)
        self.at_own_ip = helper("at_own_ip", Builder.at_own_ip)
        self.read_tensor = helper("read_tensor", lambda tensor: value_of(tensor.value))
        self.twice = helper("twice", lambda n: add(*[constant(n)] * 2))
        self.region_of = helper("region_of", region_of, pure=True)
        self.level = helper("level", level)
        self.collecting = helper("collecting", lambda n: (gc.collect(n % 3), constant(n))[1])
        self.allocate = helper("allocate", allocate)
        self.load = helper("load", load)
        self.store = helper("store", store)
        self.increment = helper("increment", lambda p: self.add(self.load(p), self.constant(1)))
        self.factor = helper("factor", Builder.factor)
        self.shifted = helper("shifted", shifted)
        self.outlined_shift = outline(lambda x: add(x, constant(offset)))
        self.operands = helper("operands", lambda n: [constant(n)])
        self.rebind("global", 0)
        self.enter_module(0)

    def _declare_once(self, name):
        module = self.frames[-1][2]
        if name in (table := ir.SymbolTable(module.operation)):
            return table[name]
        with ir.InsertionPoint(module.body):
            return declare(name)

    def _enter(self, handle, ip=None, module=None):
        handle.__enter__()
        self.frames.append((handle, ip or self.frames[-1][1], module or self.frames[-1][2]))

    def enter_module(self, which):
        if which not in self.contexts:
            self.contexts[which] = new_context()
        location = ir.Location.unknown(self.contexts[which])
        with location:
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                block = declare("main", visibility="public").regions[0].blocks.append()
            ip = ir.InsertionPoint(ir.Operation.create("func.return", ip=ir.InsertionPoint(block)))
        self.modules.append(module)
        self._enter(location, ip, module)
        self._enter(ip)

    def enter_region(self):
        with ir.InsertionPoint(region()):
            ip = ir.InsertionPoint(ir.Operation.create("test.end"))
        self._enter(ip, ip)

    def enter_again(self, what):
        _, ip, module = self.frames[-1]
        self._enter({"ip": ip, "context": module.context, "location": ir.Location.name("a")}[what])

    def leave(self):
        if len(self.frames) > 2:
            handle, ip, _ = self.frames.pop()
            handle.__exit__(None, None, None)
            if handle is ip and ip is self.frames[-1][1] and not self._is_entered(ip):
                self.frames.pop()[0].__exit__(None, None, None)  # The module's location.

    def _is_entered(self, ip):
        return any(handle is ip for handle, _, _ in self.frames)

    def build(self, expression):
        match expression:
            case ("add", left, right):
                return self.add(self.build(left), self.build(right))
            case ("total", items):
                return self.total(list(items))
            case ("by_sign", inner, signed):
                return self.by_sign(Wrapped(self.build(inner), signed))
            case ("scaled", inner, n):
                return self.scaled(self.build(inner), n)
            case ("read", n):
                return self.constant(self.read(self.constant(n)))
            case ("tensor", n):
                tensor = self.tensor(self.builder, n)
                if ALLOWS_STALE_HANDLES:
                    self.builder.emitted += [tensor.value, tensor.value.owner]
                return tensor.value
            case ("factor",):
                return self.factor(self.builder)
            case ("outlined_shift", inner):
                return self.outlined_shift(self.build(inner))
            case ("operands", n):
                operands = self.operands(n)
                operands += [self.constant(1)] * (n % 2)
                return functools.reduce(self.add, operands)
            case ("twice" | "region_of" | "collecting" | "shifted" as name, n):
                return getattr(self, name)(n)
            case ("level",):
                return self.constant(self.level())
        return self.constant(expression)

    def sink(self, expression, ip=None):
        value = self.build(expression) if ip is None else self.constant(expression, ip=ip)
        self._sink([value], {}, ip)

    def _sink(self, operands, attributes, ip=None):
        self.sinks += 1
        attributes = {"id": ir.IntegerAttr.get(i32(), self.sinks), **attributes}
        ir.Operation.create("test.sink", operands=operands, attributes=attributes, ip=ip)

    def use_memory(self, accesses):
        """Store into two variables, and read both after each store."""
        variables = [self.allocate(), self.allocate()]
        for which, n in [(0, 0), (1, 1), *accesses]:
            self.store(self.constant(n), variables[which])
            if (which, n) != (0, 0):
                self._sink([self.load(variables[0]), self.increment(variables[1])], {})

    def rebind(self, which, n):
        if which == "global":
            globals()["offset"] = n
        else:
            self.builder.scale = n

    def sink_around_rebinding(self, expression, n):
        self.sink(expression)
        self.rebind("attribute" if expression == ("factor",) else "global", n)
        self.sink(expression)

    def sink_further_out(self, number, depth):
        module = self.frames[-1][2]
        points = [ip for _, ip, other in self.frames if other is module]
        self.sink(number, points[depth % len(points)])

    def sink_type_and_symbol(self, n):
        name = self.symbol(f"symbol{n}").attributes["sym_name"]
        assert f"symbol{n}" in ir.SymbolTable(self.frames[-1][2].operation)
        self._sink([], {"type": ir.TypeAttr.get(self.vector(n)), "name": name})

    def erase_symbol(self, n):
        self.symbol(f"symbol{n}").erase()

    def edit(self, kind, n):
        """Ask for a value, and spoil it if nothing uses it, which changes no program's meaning."""
        value = self.constant(n)
        self.read(value)
        if kind == "set operand":
            value = self.add(value, value)
        if list(value.uses):
            return
        op = value.owner
        del value
        self.has_moved = True
        if kind == "erase":
            op.erase()
        elif kind == "detach":
            op.detach_from_parent()
        elif kind == "set attribute":
            op.attributes["value"] = ir.IntegerAttr.get(i32(), 77)
        elif kind == "set operand":
            other = constant(77, ip=ir.InsertionPoint(op))
            op.operands[0] = other
        else:
            with ir.InsertionPoint(block := region()):
                op.move_before(use()) if kind == "move" else (block.append(op), use())

    def tag(self, n):
        """Name a new op, as a hardware DSL does. No entry rests on it."""
        op = use(self.constant(n))
        before = self.invalidated()
        op.attributes["test.name"] = ir.UnitAttr.get()
        assert self.invalidated() == before

    def invalidated(self):
        stats = getattr(self.cached["constant"], "cache_stats", None)
        return stats and stats().evictions["invalidated"]

    def set_attribute(self, role, n):
        """Change an op that an entry rests on, and ask for that entry again."""
        new = ir.IntegerAttr.get(i32(), 77 + self.sinks)
        if role == "around":
            self.level()
            ir.InsertionPoint.current.block.owner.attributes["test.level"] = new
            return self.sink(("level",))
        if role in ("argument", "wrapped"):
            value = constant(n)
            read = self.read if role == "argument" else lambda v: self.read_tensor(Tensor(v))
            read(value)
            value.owner.attributes["value"] = new
            return self.sink(read(value))
        name = "twice" if role == "used" else "region_of"
        value = getattr(self, name)(10 + n)  # No other step asks for this, so nothing uses it.
        op = value.owner.operation
        spoiled = ir.Value(op.operands[0]).owner if role == "used" else held_by(op)
        spoiled.attributes["value"] = new
        again = getattr(self, name)(10 + n)
        self._sink([again], {})
        self.invalidate()

    def build_at_own_ip(self, n, is_wrapped):
        """The builder's insertion point is in a region, so its Values are good only there."""
        with ir.InsertionPoint(region()):
            self.builder.ip = ir.InsertionPoint(ir.Operation.create("test.end"))
        result = self.at_own_ip(self.builder, n, is_wrapped)
        self._sink([result.value if is_wrapped else result], {}, self.builder.ip)
        self.builder.ip = None

    def edit_another_module(self, kind, n):
        """Cached calls read another module's Value, and then that module is edited or freed."""
        self.set_operand_in_another_module(n)
        other = ir.Module.create()
        self.constant(n)
        for number in (n, n + 1):
            with ir.InsertionPoint(other.body):
                value = constant(number)
            self.sink(self.read(value))
            self.sink(self.read_tensor(Tensor(value)))
            before, op = self.invalidated(), value.owner
            del value
            if kind == "erase":
                op.erase()
            del op
            if kind == "pass":
                run_passes(other, "canonicalize")
            elif kind == "free":
                other = ir.Module.create()
            assert self.invalidated() == before or self.has_moved

    def set_operand_in_another_module(self, n):
        """Nothing is freed, so a stale entry shows whether or not an address is reused."""
        other = ir.Module.create()
        with ir.InsertionPoint(other.body):
            old, new = constant(n), constant(n + 1)
            value = add(old, old)
        self.sink(self.read_operand(value))
        value.owner.operands[0] = new
        self.sink(self.read_operand(value))

    def move_reference(self, n):
        self.has_moved = True
        with ir.InsertionPoint(region()), ir.InsertionPoint(reference := use()):
            reference.move_before(self.constant(n).owner)
            self.sink(n)

    def run_pass(self, name):
        run_passes(self.frames[-1][2], name)

    def collect(self, generation):
        gc.collect(generation)

    def invalidate(self):
        ircache.invalidate(self.frames[-1][2].context)

    def clear(self):
        getattr(self.cached["constant"], "cache_clear", list)()

    def finish(self):
        """Close every block, and return what the modules compute."""
        for handle, _, _ in reversed(self.frames):
            handle.__exit__(None, None, None)
        self.frames.clear()
        self.builder.emitted.clear()
        computed = {}
        for module in self.modules:
            with module.context:
                assert module.operation.verify()
                evaluate(module, "main", [], computed)
        assert len(computed) == self.sinks
        return computed


def evaluate(module, name, arguments, sinks):
    """Interpret a function. A use that its definition does not dominate fails an assertion."""

    def run(block, values):
        for op in (view.operation for view in block.operations):
            assert all(ir.Value(operand) in values for operand in op.operands), op.name
            operands = [values[ir.Value(operand)] for operand in op.operands]
            if op.name == "func.return":
                return operands
            if op.name == "test.sink":
                facts = [str(op.attributes[n]) for n in ("type", "name") if n in op.attributes]
                sinks[ir.IntegerAttr(op.attributes["id"]).value] = repr([operands, facts])
            elif op.name == "test.region":
                run(op.regions[0].blocks[0], dict(values))
            elif op.name.endswith(".store"):
                operands[1][:] = operands[:1]
            elif len(op.results):
                values[ir.Value(op.result)] = result_of(op, operands)

    def result_of(op, operands):
        if op.name == "arith.constant":
            return value_of(ir.Value(op.result))
        if op.name == "func.call":
            callee = ir.FlatSymbolRefAttr(op.attributes["callee"]).value
            return evaluate(module, callee, operands, sinks)[0]
        if op.name.endswith(".alloca"):
            return []
        if op.name.endswith(".load"):
            return operands[0][0]
        if op.name == "test.holder":
            return result_of(held_by(op), [])
        left, right = operands
        return {"arith.addi": left + right, "arith.muli": left * right}[op.name]

    block = ir.SymbolTable(module.operation)[name].regions[0].blocks[0]
    return run(block, dict(zip(map(ir.Value, block.arguments), arguments, strict=True)))


integers = st.integers(0, 3)
numbers = integers | st.sampled_from([0.0, -0.0, 1.0])
expressions = numbers | st.recursive(
    integers
    | st.tuples(st.just("total"), st.lists(integers, max_size=2))
    | st.tuples(st.sampled_from(["tensor", "twice", "region_of", "collecting"]), integers)
    | st.tuples(st.sampled_from(["shifted", "operands"]), integers)
    | st.just(("factor",))
    | st.just(("level",)),
    lambda inner: (
        st.tuples(st.just("add"), inner, inner)
        | st.tuples(st.just("by_sign"), inner, st.booleans())
        | st.tuples(st.just("scaled"), inner, integers)
        | st.tuples(st.just("read"), integers)
    ),
    max_leaves=3,
)


def step(name, *strategies):
    def take(self, args):
        self.take(name, args)

    take.__name__ = name
    return rule(args=st.tuples(*strategies))(take)


class Machine(RuleBasedStateMachine):
    steps = 0
    digest = hashlib.sha256()
    policies = itertools.cycle(ALL_POLICIES)
    world = None

    @initialize(size=st.sampled_from([2, 128]), observer=st.sampled_from([None, "own", "all"]))
    def start(self, size, observer):
        policy = ALL_POLICIES[next(self.policies)]
        self.program, self.events, self.observer = [], [], observer
        on_evict = self.events.append if observer == "own" else None
        self.subscription = observer == "all" and ircache.subscribe(self.events.append)
        self.world = World(
            lambda function, **options: policy(size, on_evict=on_evict, **options)(function),
            ircache.outline,
        )

    def take(self, name, args):
        Machine.steps += 1
        self.program.append((name, args))
        getattr(self.world, name)(*args)
        for helper, cached in self.world.cached.items():
            stats, calls = cached.cache_stats(), self.world.calls[helper]
            assert (stats.calls, stats.hits) == (calls, calls - self.world.runs[helper])
            assert stats.misses == stats.size + sum(stats.evictions.values())
            entries = [(entry.scope, entry.hits) for entry in cached.cache_entries()]
            self.record(
                stats.hits, sorted(stats.evictions.items()), stats.bypasses, sorted(entries)
            )

    def record(self, *facts):
        self.digest.update(repr(facts).encode())

    sink, sink_2, sink_3 = (step("sink", expressions) for _ in range(3))
    edit, edit_2 = (step("edit", st.sampled_from(EDITS), integers) for _ in range(2))
    use_memory = step("use_memory", st.lists(st.tuples(st.integers(0, 1), integers), max_size=3))
    rebind = step(
        "sink_around_rebinding",
        st.sampled_from([("factor",), ("shifted", 1), ("outlined_shift", 1)]),
        integers,
    )
    tag = step("tag", integers)
    set_attribute = step("set_attribute", st.sampled_from(ATTRIBUTE_ROLES), integers)
    build_at_own_ip = step("build_at_own_ip", integers, st.booleans())
    edit_another = step("edit_another_module", st.sampled_from(["erase", "pass", "free"]), integers)
    move_reference = step("move_reference", integers)
    sink_further_out = step("sink_further_out", numbers, integers)
    sink_type_and_symbol = step("sink_type_and_symbol", st.integers(1, 3))
    erase_symbol = step("erase_symbol", st.integers(1, 3))
    enter_module = step("enter_module", st.integers(0, 5))
    enter_region = step("enter_region")
    enter_again = step("enter_again", st.sampled_from(["ip", "context", "location"]))
    leave, leave_2 = (step("leave") for _ in range(2))
    run_pass = step("run_pass", st.sampled_from(["canonicalize", "cse"]))
    collect = step("collect", st.integers(0, 2))
    invalidate = step("invalidate")
    clear = step("clear")

    def teardown(self):
        if self.world is None:
            return
        world, self.world = self.world, None
        with self.subscription or contextlib.nullcontext():
            computed = world.finish()
            references = list(map(weakref.ref, [*world.modules, *world.contexts.values()]))
            world.modules.clear()
            world.contexts.clear()
            gc.collect()
        assert not any(reference() for reference in references)
        for name, cached in world.cached.items():
            stats = cached.cache_stats()
            events = [event for event in self.events if event.cache == name]
            causes = collections.Counter(e.cause for e in events if e.kind == "eviction")
            assert stats.size == 0 and (not self.observer or causes == dict(stats.evictions))
            self.record([(event.kind, getattr(event, "cause", "")) for event in events])

        plain = World(lambda function, **options: function, lambda function: function)
        for name, args in self.program:
            if name != "collect":
                getattr(plain, name)(*args)
        assert plain.finish() == computed


SABOTAGE = {
    "key": ("keys.key", "float_token", float),
    "invalidation": ("scopes.edits", "_end_stale_entries", lambda *args: None),
    "dependents": ("scopes.attributes", "dependents_of", lambda ir, op: set()),
    "other-modules": ("scopes.edits", "contents_of", lambda ir, op: set()),
    "effects": ("hooks.effects", "is_pure", lambda *args: True),
    "rebinding": ("cache", "_change_since", lambda *args: None),
    "placement": ("admission", "check_placement", lambda *args: None),
}


def collect_at_random_moments():
    """Set off the collector after a random number of allocations, again and again."""
    choose = random.Random(0).randint
    gc.callbacks.append(lambda phase, _: gc.set_threshold(choose(1, 400), choose(1, 3), 1))
    gc.enable()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--sabotage", choices=SABOTAGE, help="take this rule out")
    parser.add_argument("--collect", action="store_true", help="also collect at random moments")
    options = parser.parse_args()
    if options.sabotage:
        module, name, stand_in = SABOTAGE[options.sabotage]
        assert hasattr(sys.modules[f"ircache._memory.{module}"], name)
        setattr(sys.modules[f"ircache._memory.{module}"], name, stand_in)

    gc.collect()
    gc.freeze()  # Makes each collection quick.
    gc.disable()  # They happen where the program says, so that runs can be compared.
    if options.collect:
        collect_at_random_moments()
    quick = settings(
        max_examples=21,
        stateful_step_count=60,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for batch in itertools.count():
        run_state_machine_as_test(seed(batch)(lambda: Machine()), settings=quick)
        if Machine.steps >= options.steps:
            break
    print(Machine.steps, Machine.digest.hexdigest())


if __name__ == "__main__":
    main()
