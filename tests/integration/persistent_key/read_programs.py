"""Programs whose result rests on one thing that the body reads. `programs.py` runs them."""

COMPILER = """
# file: site-packages/dsl/__init__.py
import contextlib, contextvars, functools, os, subprocess, sys, threading
from . import config
PASSES, RULES, ambient = [], {}, contextvars.ContextVar('ambient', default=0)
class Options:
    level = 0
    def __init__(self): self.runs, self.seen = 0, {}
class Emitter:
    def emit(self): return 0
class Pass: pass
options, local, backend = Options(), threading.local(), None
def optimize(level=0): return level
def slow(): return 0
def fast(): return 1
def compile():
    global backend
    backend = backend or 'default'
    options.runs += 1
    options.seen[options.runs] = 'a cache'
    settings = config._LEVEL, options.level, ambient.get(), getattr(local, 'n', 0), backend
    code = [p() for p in PASSES], RULES.get(int, int)(), Emitter().emit(), optimize(), slow()
    return settings, code
def variable(): return os.getenv('DSL_LEVEL')
@functools.cache
def remembered(): return os.getenv('DSL_LEVEL')
def read(path): return open(path).read()
def run(*command): return subprocess.run(command, capture_output=True, text=True).stdout
def subclasses(): return [cls.__name__ for cls in Pass.__subclasses__()]
def from_frame(text): return eval(text, sys._getframe(1).f_globals)
def tile_from_frame(): return sys._getframe(1).f_globals.get('TILE')
def from_settings():
    import settings
    return settings.LEVEL
def optional():
    try: import turbo
    except ImportError: return 'plain'
    return 'turbo'
def with_own_cache(folder):
    path = os.path.join(folder, 'kernel.bin')
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        with open(path, 'w') as file: file.write(str(os.getpid()))
    return 1
# file: site-packages/dsl/config.py
_LEVEL = 0
"""


def with_library(setup, body="dsl.compile()", files=""):
    return f"import dsl\n{setup}\n@cache\ndef build(): return {body}{COMPILER}{files}"


def with_file(body, setup=""):
    return f"{setup}\n@cache\ndef build():\n    {body}\n# file: data.txt\n<one|two>"


# Each of these must hit in another process, and miss after the edit.
FOLLOWED = {
    "a variable": "os.environ['N'] = '<1|2>'\n@cache\ndef build(): return os.environ['N']",
    "a variable that is not set": """
os.environ['<M|N>'] = ''
@cache
def build(): return 'N' in os.environ""",
    "a variable in bytes": """
os.environ['N'] = '<1|2>'
@cache
def build(): return os.getenvb(b'N')""",
    "an expanded variable": """
os.environ['N'] = '<1|2>'
@cache
def build(): return os.path.expandvars('$N')""",
    "variables with a prefix": """
os.environ['DSL_<A|B>'] = '1'
@cache
def build(): return [name for name in os.environ if name.startswith('DSL_')]""",
    "a variable in a copy": """
os.environ['ARCH'] = '<80|90>'
@cache
def build(): return dict(os.environ)['ARCH']""",
    "a library's variable": with_library("os.environ['DSL_LEVEL'] = '<1|2>'", "dsl.variable()"),
    "a variable that a library remembers": with_library(
        "os.environ['DSL_LEVEL'] = '<1|2>'; dsl.remembered(); del os.environ['DSL_LEVEL']",
        "dsl.remembered()",
    ),
    "a variable that a library read in an earlier miss": with_library(
        "os.environ['DSL_LEVEL'] = '<1|2>'; cache(lambda: dsl.remembered())()", "dsl.remembered()"
    ),
    "a variable that a late import reads": """
os.environ['N'] = '<1|2>'
@cache
def build():
    import late
    return late.N
# file: site-packages/late.py
import os
N = os.environ['N']""",
    "a file": with_file("return open('data.txt').read()"),
    "a file beside the module": with_file(
        "return (HERE / 'data.txt').read_text()", "HERE = pathlib.Path(__file__).parent"
    ),
    "a file's descriptor": with_file(
        "return os.read(os.open('data' + SUFFIX, 0), 9)", "SUFFIX = '.txt'"
    ),
    "a raw file": with_file("return io.FileIO(NAME % 'txt').read()", "NAME = 'data.%s'"),
    "a file that a copy of open reads": with_file(
        "return tokenize.open(NAME % 'txt').read()", "import tokenize; NAME = 'data.%s'"
    ),
    "a file that native code reads": with_file(
        "return read(posix.open('data.txt', 0), 9)", "import posix; from posix import read"
    ),
    "a file that a method reads": with_file(
        "return Reader().read('txt')",
        "class Reader:\n    def read(self, kind): return open('data.' + kind).read()",
    ),
    "a home folder in the result": """
os.environ['HOME'] = '/home/<one|two>'
@cache
def build(): return pathlib.Path.home() / 'toolchain'""",
    "a link": """
os.symlink('<one|two>', 'current')
@cache
def build(): return pathlib.Path('cur' + END).resolve().name
END = 'rent'""",
    "whether a file can be run": with_file(
        "return os.access(NAME % 'txt', os.X_OK)",
        "NAME = 'data.%s'; os.chmod('data.txt', <0o6|0o7>00)",
    ).replace("<one|two>", ""),
    "a path that is built for native code": with_file(
        "return libc.fgetc(ctypes.c_void_p(libc.fopen(os.path.join(b'.', NAME % b'txt'), b'r')))",
        "NAME = b'data.%s'; from native import libc",
    ).replace("@cache", "@cache(ignore=['libc'])")
    + "\n# file: site-packages/native.py\nimport ctypes\nlibc = ctypes.CDLL(None)"
    + "\nlibc.fopen.restype = ctypes.c_void_p",
    "a variable that the body removes": """
os.environ['<ARCH|OTHER>'] = '90'
@cache
def build(): return os.environ.pop('ARCH', '80')""",
    "a variable in a format": """
os.environ['CC'], FORMAT = '<1|2>', '{CC} -c'
@cache
def build(): return FORMAT.format(**os.environ)""",
    "a file's size": "@cache\ndef build(): return os.path.getsize('data')\n# file: data\n<a|bb>",
    "a file that a library reads": with_library("", "dsl.read('data')", "# file: data\n<1|2>"),
    "a package's data": """
import pkgutil, kernels
@cache
def build(): return pkgutil.get_data('kernels', 'data')
# file: kernels/__init__.py
# file: kernels/data
<1|2>""",
    "whether a file exists": "@cache\ndef build(): return os.path.exists('a')\n# file: <a|b>\n",
    "a listing": "@cache\ndef build(): return os.listdir('lib')\n# file: lib/<a|b>\n",
    "a glob": """
@cache
def build(): return [path.name for path in pathlib.Path('lib').rglob('*.ll')]
# file: lib/inner/<a|b>.ll
""",
    "a script that is run by its path": """
import runpy
@cache
def build(): return runpy.run_path('tiles' + SUFFIX)['N']
SUFFIX = '.py'
# file: tiles.py
N = <1|2>""",
    "a file that a thread reads": with_file(
        "found = []; thread = threading.Thread("
        "target=lambda: found.append(open(NAME % 'txt').read()))"
        "; thread.start(); thread.join(); return found",
        "NAME = 'data.%s'",
    ),
    "a global that an older pool's thread reads": """
import concurrent.futures, pickle
POOL = concurrent.futures.ThreadPoolExecutor(1)
POOL.submit(int).result()
N = <1|2>
def work(): return N
@cache(ignore=['POOL'])
def build(job=pickle.dumps(work)): return POOL.submit(pickle.loads(job)).result()""",
    "a file that a nested miss reads": with_file(
        "return inner()", "inner = cache(lambda: open('data.%s' % KIND).read()); KIND = 'txt'"
    ),
    "a file that a nested hit read": with_file(
        "return inner()",
        "inner = cache(lambda: open('data.%s' % KIND).read()); KIND = 'txt'; inner()",
    ),
    "a variable that a nested hit read": with_library(
        "os.environ['DSL_LEVEL'] = '<1|2>'; inner = cache(lambda: dsl.variable()); inner()",
        "inner()",
    ),
    "a program that a library starts": with_library(
        "os.environ['PATH'] += ':' + os.getcwd()",
        "dsl.run('my-opt')",
        "# file: my-opt\n#!/bin/sh\necho <1|2>",
    ),
    "a file that a program is given": with_library(
        "", "dsl.run('cat', 'data')", "# file: data\n<1|2>"
    ),
    "a program with depends_on": """
@cache(depends_on=lambda: None)
def build(): return subprocess.check_output('cat data', shell=True)
# file: data
<1|2>""",
    "whether a program is there": """
os.environ['PATH'] += ':' + os.getcwd()
@cache
def build(): return bool(shutil.which('ptxas-0'))
# file: ptxas-<0|1>
#!/bin/sh""",
    "a private setting": with_library("dsl.config._LEVEL = <1|2>"),
    "a setting in an object": with_library("<pass|dsl.options.level = 1>"),
    "a setting in a class": with_library("dsl.Options.level = <1|2>"),
    "a setting in a context variable": with_library("dsl.ambient.set(<1|2>)"),
    "a setting of a thread's": with_library("dsl.local.n = <1|2>"),
    "a setting that has a lazy default": with_library("<pass|dsl.backend = 'mine'>"),
    "a library function's default": with_library("dsl.optimize.__defaults__ = (<1|2>,)"),
    "a library's function in place of another": with_library("<pass|dsl.slow = dsl.fast>"),
    "a registered pass": with_library("N = <1|2>\ndsl.PASSES.append(lambda: N)"),
    "a registered closure": with_library("dsl.PASSES.append((lambda n: lambda: n)(<1|2>))"),
    "a new rule": with_library("<pass|dsl.RULES[int] = lambda: 1>"),
    "a new patch": with_library("<pass|dsl.Emitter.emit = lambda self: 1>"),
    "a subclass that a library finds": with_library(
        "<pass|class Mine(dsl.Pass): pass>", "dsl.subclasses()"
    ),
    "a global that a library evaluates": with_library("TILE = <1|2>", "dsl.from_frame('2 * TILE')"),
    "a global that a library looks for": with_library("<pass|TILE = 1>", "dsl.tile_from_frame()"),
    "settings that a library imports": with_library(
        "", "dsl.from_settings()", "# file: settings.py\nLEVEL = <1|2>"
    ),
    "a package that a library tries": with_library(
        "", "dsl.optional()", "# file: site-packages/<other|turbo>.py\n"
    ),
    "a plug-in": """
from importlib.metadata import entry_points
@cache
def build(): return [point.name for point in entry_points(group='dsl')]
# file: site-packages/npu-1.0.dist-info/METADATA
Name: npu
# file: site-packages/npu-1.0.dist-info/entry_points.txt
[dsl]
<a|b> = npu""",
    "an unpickled class": """
import pickle
class Tile:
    def emit(self): return <1|2>
@cache
def build(job=pickle.dumps(Tile())): return pickle.loads(job).emit()""",
    "a patch of the standard library": """
import math
<pass|math.floor = math.ceil>
@cache
def build(): return math.floor(1.5)""",
    "the decimal context": """
import decimal
decimal.getcontext().prec = <2|3>
@cache
def build(): return str(decimal.Decimal(1) / 3)""",
    "NumPy's print options": """
import numpy
numpy.set_printoptions(precision=<2|3>)
@cache
def build(): return str(numpy.ones(1) / 3)""",
    "a logger's level": """
logging.getLogger('dsl').setLevel(<10|20>)
@cache
def build(): return logging.getLogger('dsl.passes').isEnabledFor(10)""",
    "what a helper remembers": """
N = <0|1>
@functools.lru_cache(4)
def level(): return N
level()
N = 3
@cache
def build(): return level()""",
}

# Each of these must hit even after the edit.
UNAFFECTED = {
    "a result that starts like a path": "@cache\ndef build(): return '// a comment', '//'",
    "a pool and an open log": """
import concurrent.futures
POOL, LOG = concurrent.futures.ThreadPoolExecutor(), open('log', 'a')
@cache
def build(): return print(file=LOG) or POOL.submit(int).result()""",
    "another variable": """
os.environ['RANK'] = '<0|1>'
@cache
def build(): return os.getenv('N'), bool(os.environ.copy()), bool(dict(os.environ.items()))""",
    "an ignored variable": """
os.environ['RANK'] = '<0|1>'
@cache(ignore=['$RANK'])
def build(): return bool(os.getenv('RANK'))""",
    "the standard library's variables": """
os.environ.update(HOME=os.getcwd(), TMPDIR=os.getcwd(), PATH='/<a|b>:/bin:/usr/bin')
@cache
def build(): return all((os.path.expanduser('~'), tempfile.gettempdir(), shutil.which('sh')))""",
    "an ignored folder": """
@cache(ignore=[pathlib.Path('state')])
def build(): return bool(open('state/n').read())
# file: state/n
<1|2>""",
    "a file that is only asked for": with_file(
        "return os.path.isfile('data.' + KIND)", "KIND = 'txt'"
    ),
    "scratch files": """
@cache
def build():
    folder = pathlib.Path(tempfile.mkdtemp())
    (folder / 'in.mlir').write_text(str(os.getpid()))
    with tempfile.NamedTemporaryFile(dir=folder) as file: open(file.name).read()
    return len(os.listdir(folder)), bool((folder / 'in.mlir').read_text())""",
    "a log": """
@cache
def build():
    with open('build.log', 'a') as log: log.write('building')
# file: build.log
<1|2>""",
    "more logging": """
class Format(logging.Formatter):
    def format(self, record): return str(next(COUNT))
COUNT = iter(range(9))
logging.basicConfig(level=<10|30>, filename='log')
logging.root.handlers[0].setFormatter(Format())
@cache
def build(): logging.getLogger('dsl').info('building')""",
    "a library's own caches and counters": with_library("<pass|dsl.compile()>"),
    "a library's own cache files": with_library("", "dsl.with_own_cache(os.path.join('a', 'b'))"),
    "a helper that an earlier hit left empty": """
@functools.cache
def tile(n): return n * 2
@cache
def build(n): return tile(n)
def call(): return build(1), build(2)""",
    "a module that an earlier hit left unimported": """
@cache
def build(n):
    import late
    return late.f(n)
def call(): return build(1), build(2)
# file: site-packages/late.py
SCALE = 2
def f(n): return SCALE * n""",
    "a generator of the body's own": "@cache\ndef build(): return random.Random(0).random()",
}

# Each of these is a bypass, with a warning that has these words.
REFUSED = {
    "global COUNT changed while the body ran": """
COUNT = <1|2>
@cache
def build():
    global COUNT
    COUNT += 1
    return COUNT""",
    "ignore=['LEVEL']": """
LEVEL, asked, done = 0, threading.Lock(), threading.Lock()
def tune():
    global LEVEL
    with asked: LEVEL = <1|2>
    done.release()
asked.acquire(), done.acquire(), threading.Thread(target=tune).start()
@cache
def build():
    asked.release(), done.acquire()
    return LEVEL""",
    "data changed while": """
@cache
def build():
    with open('data', 'r+') as file: return file.read(), file.write('more')
# file: data
<1|2>""",
    "random generator of random": "random.seed(<1|2>)\n@cache\ndef build(): return random.random()",
    "random generator of numpy": """
import numpy.random
numpy.random.seed(<1|2>)
@cache
def build(): return numpy.random.rand()""",
    "call open through another object": with_file(
        "return OPENERS['txt'](NAME % 'txt').read()", "OPENERS, NAME = {'txt': open}, 'data.%s'"
    ),
    "the body starts cat": """
@cache
def build(): return subprocess.check_output(['cat', 'data'])
# file: data
<1|2>""",
    "another Python process": """
@cache
def build():
    if not os.fork(): os._exit(<1|2>)
    return os.wait()[1]""",
    "to the older thread": """
import queue
JOBS, RESULTS = queue.Queue(), queue.Queue()
threading.Thread(target=lambda: RESULTS.put(JOBS.get() * <1|2>), daemon=True).start()
@cache(ignore=['JOBS', 'RESULTS'])
def build():
    JOBS.put(1)
    return RESULTS.get()""",
}
