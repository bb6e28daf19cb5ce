"""Programs whose result rests on one value or definition each. `programs.py` runs them."""

# Each of these must hit in another process, and miss after the edit.
FOLLOWED = {
    "a literal": "@cache\ndef build(): return <1|2>",
    "the type of a literal": "@cache\ndef build(): return repr(<1|1.0>)",
    "the sign of zero": "@cache\ndef build(): return repr(<0.0|-0.0>)",
    "an operator": "@cache\ndef build(a=3): return a <+|*> 2",
    "a nested function": "@cache\ndef build(): return [(lambda: <1|2>)() for _ in 'a']",
    "a nested class": "@cache\ndef build():\n class C: x = <1|2>\n return C.x",
    "a set in the code": "@cache\ndef build(): return 'c' in {'a', 'b', '<c|d>'}",
    "a default": "N = <1|2>\n@cache\ndef build(n=N): return n",
    "a keyword default": "@cache\ndef build(*, n=<1|2>): return n",
    "a closure cell": "def make(n): return cache(lambda: n)\nbuild = make(<1|2>)",
    "a global": "N = <1|2>\n@cache\ndef build(): return N",
    "a global that is set later": "@cache\ndef build(): return N\nN = <1|2>",
    "a hidden builtin": "<pass|abs = str>\n@cache\ndef build(): return abs(-1)",
    "a set": "S = {'a', 'b', 'c', '<d|e>'}\n@cache\ndef build(): return sorted(S)",
    "the order of a dict": "D = dict(<a=1, b=2|b=2, a=1>)\n@cache\ndef build(): return list(D)",
    "a cycle": "L = [<1|2>]\nL.append(L)\n@cache\ndef build(): return L[1][0]",
    "a class attribute": "class C: n = <1|2>\n@cache\ndef build(): return C.n",
    "a later attribute": "class C: pass\nC.n = <1|2>\n@cache\ndef build(): return C().n",
    "an inherited method": """
class A(abc.ABC):
    def n(self): return <1|2>
class B(A): pass
@cache
def build(): return B().n()""",
    "a metaclass": """
class Meta(type):
    n = property(lambda cls: <1|2>)
class C(metaclass=Meta): n = 0
@cache
def build(): return C.n""",
    "an enum's attribute": """
class E(enum.Enum):
    A = 1
    def __init__(self, value): self.lambda_ = <1|2>
@cache
def build(e=E.A): return e.lambda_""",
    "a dataclass": """
@dataclasses.dataclass(frozen=True)
class Options:
    level: int | None = <1|2>
    passes: list[str] = dataclasses.field(default_factory=list)
    scale: dataclasses.InitVar[int] = 1
@cache
def build(options): return options.level
def call(): return build(Options())""",
    "a named tuple": """
class Tile(typing.NamedTuple):
    rows: int = <1|2>
@cache
def build(): return Tile().rows""",
    "a namespace": "O = argparse.Namespace(n=<1|2>)\n@cache\ndef build(): return O.n",
    "a pattern": "P = re.compile('a', <0|re.I>)\n@cache\ndef build(): return bool(P.match('A'))",
    "a thread's variable": "T = threading.local()\nT.n = <1|2>\n@cache\ndef build(): return T.n",
    "a context variable": """
V = contextvars.ContextVar('V')
V.set(<1|2>)
@cache
def build(): return V.get()""",
    "a helper of a helper": """
def inner(n): return inner(n - 1) if n else <1|2>
def outer(): return inner(2)
@cache
def build(): return outer()""",
    "a function's attribute": "def f(): pass\nf.n = <1|2>\n@cache\ndef build(): return f.n",
    "a docstring": "def f(): '<a|b>'\n@cache\ndef build(): return f.__doc__",
    "a quoted annotation": """
T = <int|float>
def kernel(x: 'T'): pass
@cache
def build(): return typing.get_type_hints(kernel)['x'].__name__""",
    "a quoted name inside an annotation": """
T = <int|float>
def kernel(x: list['T'], mode: typing.Literal['THING']): pass
THING = object()
@cache
def build(): return str(typing.get_type_hints(kernel))""",
    "a local variable's annotation": """
class Kernels:
    @staticmethod
    def kernel():
        x: <int|float>
@cache
def build(): return inspect.getsource(Kernels.kernel)""",
    "what a local variable's annotation names": """
WIDTH, size = <32|64>, object()
def kernel(size):
    x: Int[WIDTH, size] = 0
globals_of = operator.attrgetter('__globals__')  # As a DSL's library would.
@cache
def build(): return globals_of(kernel)['WIDTH']""",
    "a dead branch": """
def kernel():
    if False: return <1|2>
@cache
def build(function): return inspect.getsource(function)
def call(): return build(kernel)""",
    "a source file that is edited after its import": """
import kernels
@cache
def build(): return inspect.getsource(kernels.kernel)
def call():
    with open(kernels.__file__, 'r+') as file:
        text = file.read()
        file.seek(0), file.write(text.replace('return 0', 'return <0|10>'))
    return build()
# file: kernels.py
def kernel(): return 0""",
    "a function's qualified name": """
def f(): pass
f.__qualname__ = '<a|b>'
@cache
def build(): return f.__qualname__""",
    "a function's module": """
from <a|b> import f
@cache
def build(): return f.__module__
# file: <a|b>.py
def f(): pass""",
    "a function's signature": """
def f(*args): pass
f.__signature__ = inspect.signature(lambda <a|b>: 0)
@cache
def build(): return str(inspect.signature(f))""",
    "a virtual subclass": """
class Scalar(abc.ABC): pass
Scalar.register(<int|str>)
@cache
def build(): return isinstance(1, Scalar)""",
    "which of two like objects": """
@dataclasses.dataclass(eq=False)
class Type: bits: int
I32, F32 = Type(32), Type(32)
@cache
def build(kind): return 'addi' if kind is I32 else 'addf'
def call(): return build(<I32|F32>)""",
    "whether a graph's nodes are shared": """
class Variable:
    def __eq__(self, other): return 'cmpi', self, other
    __hash__ = object.__hash__
@cache
def build(operands): return len(set(operands))
def call(x=Variable(), y=Variable()): return build([x, <x|y>])""",
    "an argument that fills a cached property": """
@dataclasses.dataclass(frozen=True)
class Tile:
    side: int
    area = functools.cached_property(lambda self: self.side**2)
@cache
def build(tile): return tile.area
def call(): return build(Tile(<1|2>))""",
    "a template": "T = string.Template('<a|b>')\n@cache\ndef build(): return T.substitute()",
    "a syntax tree": "T = ast.parse('x + <1|2>')\n@cache\ndef build(): return ast.unparse(T)",
    "a C structure": """
class Descriptor(ctypes.Structure): _fields_ = [('offset', ctypes.c_int<32|64>)]
@cache
def build(): return ctypes.sizeof(Descriptor)""",
    "a context manager that decorates": """
@contextlib.contextmanager
def default(n):
    try: yield
    except KeyError: raise LookupError(n)
@default(<1|2>)
def f(): raise KeyError
@cache
def build():
    try: f()
    except LookupError as error: return error.args""",
    "a table of functions": """
TABLE = {'a': lambda: 0, 'b': lambda: <1|2>}
@cache
def build(): return TABLE['b']()""",
    "a renamed standard module": "import <math|cmath> as m\n@cache\ndef build(): return m.sqrt(4)",
    "a decorator": """
def scaled(n):
    return lambda f: functools.wraps(f)(lambda *args: n * f(*args))
@cache
@scaled(<1|2>)
def build(): return 1""",
    "a decorated helper": """
@contextlib.contextmanager
def setting(): yield <1|2>
@cache
def build():
    with setting() as n: return n""",
    "a cached helper": """
@functools.cache
def inner(): return <1|2>
@ircache.lru_cache_ir
def outer(): return inner()
@cache
def build(): return outer()""",
    "what a cached helper depends on": """
os.environ['LEVEL'] = '<1|2>'
@ircache.lru_cache_ir(depends_on=lambda: os.environ['LEVEL'])
def level(): return os.environ['LEVEL']
@cache
def build(): return level()""",
    "a dispatched helper": """
@functools.singledispatch
def f(x): return 0
f.register(int, lambda x: <1|2>)
@cache
def build(): return f(0)""",
    "a partial": "def f(n): return n\nbuild = cache(functools.partial(f, n=<1|2>))",
    "a callable object": """
class Builder:
    def __init__(self, n): self.n = n
    def __call__(self): return self.n
build = cache(Builder(<1|2>))""",
    "a method's self": """
@dataclasses.dataclass
class Compiler:
    n: int
    @cache
    def build(self): return self.n
build, call = Compiler.build, Compiler(<1|2>).build""",
    "a method of an ignored self": """
class Compiler:
    @cache(ignore=['self'])
    def build(self): return self.level()
class Mine(Compiler):
    def level(self): return <1|2>
build, call = Compiler.build, Mine().build""",
    "a registered key": """
class Target:
    def __init__(self, n): self.n, self.log = n, object()
ircache.register_key(Target, lambda target: target.n)
T = Target(<1|2>)
@cache
def build(): return T.n""",
    "a flag": """
os.environ['FAST'] = '<0|1>'
@cache(depends_on=lambda: os.environ['FAST'])
def build(): return os.environ['FAST']""",
    "a notebook's cell": """
exec(compile('N = <1|2>', f'<cell {os.getpid()}>', 'exec'))
exec(compile('@cache\\ndef build(): return N', f'<cell {os.getpid() + 1}>', 'exec'))""",
    "another module's global": """
import config
config.N = <1|2>
@cache
def build(): return config.N
# file: config.py
N, UNUSED = 0, object()""",
    "a module as a whole": """
import config
@cache
def build(): return getattr(config, 'N')
# file: config.py
N = <1|2>""",
    "an import in the body": """
@cache
def build():
    import tools.passes as passes
    return passes.run()
# file: tools/__init__.py
# file: tools/passes.py
def run():
    from .levels import N
    return N
# file: tools/levels.py
N = <1|2>""",
    "what an import registers": """
from table import TABLE
@cache
def build():
    import plugin
    return TABLE['n']
# file: table.py
TABLE = {}
# file: plugin.py
import table
table.TABLE['n'] = <1|2>""",
    "an optional import": """
@cache
def build():
    try: from extra import N
    except ImportError: N = 0
    return N
# file: <other|extra>.py
N = 1""",
    "an instance of a plain class": """
class Thing:
    __slots__ = 'n', 'me'
THING = Thing()
THING.n, THING.me = <1|2>, THING
@cache
def build(): return getattr(THING.me, 'n')""",
    "which of two like globals": """
class Type: pass
I32, F32 = Type(), Type()
DEFAULT = <I32|F32>
@cache
def build(): return DEFAULT is I32""",
    "two arguments that are one list": """
@cache
def build(a, b): return a is b
def call(x=[], y=[]): return build(x, <x|y>)""",
    "the order of a set that is an argument": """
@cache
def build(numbers): return list(numbers)
def call(): return build(set(<[0, 8]|[8, 0]>))""",
    "a kernel inside the function": """
@cache
def build():
    def kernel():
        total: <i32|i64> = 0
    return inspect.getsource(kernel)""",
    "globals()": "N = <1|2>\n@cache\ndef build(): return globals()['N']",
    "eval": "N = <1|2>\n@cache\ndef build(): return eval('N')",
    "sys.modules": "N = <1|2>\n@cache\ndef build(): return sys.modules[__name__].N",
    "import_module": """
import config
config.N = <1|2>
@cache
def build():
    from importlib import import_module
    return import_module('con' + 'fig').N
# file: config.py
N = 0""",
    "a new subclass": """
class Pass: pass
<pass|class Mine(Pass): pass>
@cache
def build(): return len(Pass.__subclasses__())""",
    "a library's setting": """
import cachetools
cachetools.LEVEL = <1|2>
@cache
def build(): return cachetools.LEVEL""",
    "a library as a whole": """
import cachetools
cachetools.LEVEL = <1|2>
@cache
def build(): return getattr(cachetools, 'LEVEL', 0)""",
    "a patched method of a library's": """
import cachetools
cachetools.Cache.getsizeof = staticmethod(lambda value: <1|2>)
@cache
def build(): return cachetools.LRUCache(1).getsizeof(0)""",
    "a patched function that a library calls": """
import shapes
shapes.width = lambda: <1|2>
@cache
def build():
    from shapes import area
    return area()
# file: site-packages/shapes.py
def width(): return 0
def area(): return 2 * width()""",
    "a library's class with a false qualified name": """
from arrays import Array
@cache
def build(): return isinstance(<1|Array()>, Array)
# file: site-packages/arrays.py
class Array: handle = object()
Array.__qualname__ = 'native.Array'""",
    "what is registered with a library's dispatcher": """
from lowering import lower
lower.register(int, lambda op: <1|2>)
@cache
def build(): return lower(0)
# file: site-packages/lowering.py
import functools
@functools.singledispatch
def lower(op): pass""",
    "a library's setting, imported in the body": """
import cachetools as library
library.LEVEL = <1|2>
@cache
def build():
    from cachetools import LEVEL
    return LEVEL""",
}

# Each of these must hit even after the edit.
UNAFFECTED = {
    "an unused global": "N, M = 1, <1|2>\n@cache\ndef build(): return N",
    "another function": "def f(): return <1|2>\n@cache\ndef build(): return 1",
    "a comment": "@cache\ndef build():\n    <|# Why.>\n    return 1 <|# Why not.>",
    "a moved function": """
<def f(): return 1|>
@cache
def build(): return f()
<|def f(): return 1>""",
    "a helper's comments and layout": """
def f():
    <|# Why.>
    x: int = <1|(1)>
    return x
@cache
def build(): return f()""",
    "another class attribute": "class C: n, m = 1, <1|2>\n@cache\ndef build(): return C.n",
    "another attribute of an object": """
ARGS = argparse.Namespace(level=1, rank=<0|1>)
@cache
def build(): return ARGS.level""",
    "what a method that never runs names": """
UNUSED = iter(())
class C:
    def used(self): return 1
    def unused(self): return UNUSED, N
N = <1|2>
@cache
def build(): return C().used()""",
    "loggers and locks": """
LOG, LOCK = logging.getLogger('<a|b>'), threading.RLock()
@cache
def build():
    with LOCK: LOG.debug('building')""",
    "an ignored global": """
SEEN = [object()] * <1|2>
@cache(ignore=['SEEN'])
def build(): SEEN.append(1)""",
    "the module's own path": "@cache\ndef build(): return bool(__file__) # <a|b>",
}

# Each of these is a bypass, with a warning that has these words.
REFUSED = {
    "THING.handle, in global THING, holds an object of type 'tuple_iterator'": """
class Thing: pass
THING = Thing()
THING.n, THING.handle = <1|2>, iter(())
@cache
def build(): return getattr(THING, 'n')""",
    "thing[0], in parameter 'thing', holds": """
@cache
def build(thing): return <1|2>
def call(): return build([iter(())])""",
    "list_iterator": """
def make(items): return cache(lambda: next(items))
build = make(iter([<1|2>]))""",
    "ZeroDivisionError": """
class Target: pass
ircache.register_key(Target, lambda target: 1 / 0)
@cache
def build(target=Target()): return <1|2>""",
    "nested more than": """
L = functools.reduce(lambda inner, _: (inner,), range(1000), ())
@cache
def build(): return len(L) * <1|2>""",
}
