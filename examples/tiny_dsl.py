"""A tiny tracing DSL for elementwise kernels, to show where a cache goes."""

from cpu import dialect, ir

from ircache import lru_cache_ir

arith, func, scf, tensor = map(dialect, ("arith", "func", "scf", "tensor"))


# A type is good for as long as its context, so every region and module shares it.
@lru_cache_ir(scope="context")
def type_of(python_type):
    return {int: ir.IndexType, float: ir.F32Type}[python_type].get()


# An op is good only where it was emitted, which is the default scope. 1 and 1.0 are two entries.
@lru_cache_ir
def constant(number):
    return Expr(arith.ConstantOp(type_of(type(number)), number).result)


def lift(operand):
    return operand if isinstance(operand, Expr) else constant(operand)


# Values are keys too, so caching a pure op gives common subexpression elimination.
@lru_cache_ir
def binary(on_index, on_float, left, right):
    op = on_float if left.type == type_of(float) else on_index
    return Expr(op(left, right).result)


def operator(on_index, on_float):
    return lambda left, right: binary(on_index, on_float, left, lift(right))


class Expr(ir.Value):
    """A Value with operators. Its `==` emits an op, which the cache knows never to call."""

    __add__ = operator(arith.AddIOp, arith.AddFOp)
    __sub__ = operator(arith.SubIOp, arith.SubFOp)
    __mul__ = operator(arith.MulIOp, arith.MulFOp)

    def __eq__(self, other):
        return Expr(arith.CmpIOp(arith.CmpIPredicate.eq, self, lift(other)).result)

    def __getitem__(self, index):
        return Expr(tensor.ExtractOp(self, [lift(index)]).result)

    def is_below(self, limit):
        """Whether 0 <= self < limit."""
        return Expr(arith.CmpIOp(arith.CmpIPredicate.ult, self, lift(limit)).result)


def branch(condition, then, otherwise):
    op = ir.Operation.create("scf.if", [type_of(float)], [condition], regions=2)
    for region, arm in zip(op.regions, (then, otherwise), strict=True):
        with ir.InsertionPoint(region.blocks.append()):
            scf.YieldOp([lift(arm())])
    return Expr(op.result)


def fold(count, initial, step):
    """A loop that carries one value through `step(index, carried)`."""
    op = scf.ForOp(lift(0), lift(count), lift(1), [lift(initial)])
    with ir.InsertionPoint(op.body):
        scf.YieldOp([step(*map(Expr, op.body.arguments))])
    return Expr(op.result)


def trace(kernel, *sizes):
    """Make a module whose result, as long as the first input, is `kernel(index, *inputs)`."""
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        inputs = [ir.RankedTensorType.get([size], type_of(float)) for size in sizes]
        with ir.InsertionPoint(module.body):
            entry = func.FuncOp("main", (inputs, inputs[:1])).add_entry_block()
        with ir.InsertionPoint(entry):
            each = ir.Operation.create(
                "linalg.generic",
                results=inputs[:1],
                operands=[tensor.EmptyOp(sizes[:1], type_of(float)).result],
                attributes={
                    "indexing_maps": ir.Attribute.parse("[affine_map<(i) -> (i)>]"),
                    "iterator_types": ir.Attribute.parse("[#linalg.iterator_type<parallel>]"),
                    "operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 1]),
                },
                regions=1,
            )
            with ir.InsertionPoint(each.regions[0].blocks.append(type_of(float))):
                dimension = {"dim": ir.Attribute.parse("0")}
                index = ir.Operation.create("linalg.index", [type_of(int)], attributes=dimension)
                element = kernel(Expr(index.result), *map(Expr, entry.arguments))
                ir.Operation.create("linalg.yield", operands=[element])
            func.ReturnOp([each.result])
    return module
