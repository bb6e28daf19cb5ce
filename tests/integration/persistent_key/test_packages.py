"""Installed packages and native builds count by content, and never by path or time."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sysconfig
import time

import pytest
from support import ROOT, script

PROGRAM = """
import os, sys, ircache
sys.path.insert(0, {site!r})
{top}
@ircache.persistent_cache_ir
def build():
    {inside}
    return backend.level()
{before}
result, stats = build(), build.cache_stats()
print(result, "hit" if stats.hits else "miss" if stats.misses else "bypass")
{after}
"""


def build(site, *, top="import backend", inside="", before="", after=""):
    source = PROGRAM.format(site=str(site), top=top, inside=inside, before=before, after=after)
    return script(source, env={"PYTHONDONTWRITEBYTECODE": "1"})


def install(site, name, files, requires=(), extra=()):
    """Lay out a distribution as an installer does, with RECORD last. Its version never changes."""
    info, rows = f"{name}-1.0.dist-info", []
    metadata = "".join(f"Requires-Dist: {other}\n" for other in requires)
    files = files | {f"{info}/{file}": text for file, text in (("METADATA", metadata), *extra)}
    files |= {f"{info}/WHEEL": "Tag: py3-none-any", f"../bin/{name}": f"#!{site}/python"}
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data := os.fsencode(text))
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()
        rows.append(f"{path},sha256={digest.rstrip('=')},{len(data)}\n")
    (site / info / "RECORD").write_text("".join(rows))
    time.sleep(0.02)  # A file system's clock is coarse.
    return site


def backend(level):
    return {"backend/__init__.py": f"def level(): return {level}"}


def edit_unnoticed(path, old, new):
    """Change a file, but neither its size nor its time."""
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def site(tmp_path):
    return tmp_path / "one/site-packages"


def test_a_reinstall_elsewhere_hits_and_a_rebuild_misses(site, tmp_path):
    other = tmp_path / "two/site-packages"
    assert build(install(site, "backend", backend(1))) == "1 miss"
    assert build(install(other, "backend", backend(1))) == "1 hit"
    (other / "backend/__init__.py").touch()
    assert build(other) == "1 hit"
    assert build(install(site, "backend", backend(2))) == "2 miss"


def test_an_installed_file_that_is_patched(site):
    assert build(install(site, "backend", backend(1))) == "1 miss"
    edit_unnoticed(site / "backend/__init__.py", b"1", b"2")
    assert build(site) == "2 miss"


def test_a_file_that_is_added_to_an_installed_package(site):
    install(site, "backend", backend(0))
    for level in (1, 2):
        (site / "backend/mine.py").write_text(f"def level(): return {level}")
        assert build(site, top="import backend.mine as backend") == f"{level} miss"


@pytest.mark.parametrize(
    ("source", "requires"),
    [
        ("def level():\n import core\n return core.N", ["Core >=1"]),
        ("import core\ndef level(): return core.N", []),
    ],
    ids=["declared", "only imported"],
)
def test_a_package_that_a_package_needs(site, source, requires):
    install(site, "backend", {"backend.py": source}, requires)
    for level in (1, 2):
        assert build(install(site, "core", {"core.py": f"N = {level}"})) == f"{level} miss"


def test_a_package_that_the_body_imports_is_not_imported_on_a_hit(site):
    lazy = {"top": "", "inside": "import backend", "after": "print('backend' in sys.modules)"}
    assert build(install(site, "backend", backend(1)), **lazy) == "1 miss\nTrue"
    assert build(site, **lazy) == "1 hit\nFalse"
    assert build(site, **lazy, before="import backend as loaded") == "1 hit\nTrue"
    assert build(install(site, "backend", backend(2)), **lazy) == "2 miss\nTrue"


def test_an_editable_package(site, tmp_path):
    link = ("direct_url.json", json.dumps({"dir_info": {"editable": True}}))
    install(site, "core", {"core.pth": str(tmp_path / "src")}, extra=[link])
    source = "def level():\n import core\n return core.level()"
    install(site, "backend", {"backend.py": source}, ["core"])
    (tmp_path / "src").mkdir()
    add_site = "import site; site.addsitedir(sys.path[0]); "
    for top in ("import backend", "import core as backend"):
        for level, outcome in [(1, "miss"), (1, "hit"), (2, "miss")]:
            (tmp_path / "src/core.py").write_text(f"def level(): return {level}")
            assert build(site, top=add_site + top) == f"{level} {outcome}"


def test_a_package_that_changes_under_a_running_program_is_a_bypass(site):
    install(site, "backend", backend(1))
    upgrade = "import time; time.sleep(0.02); open(backend.__file__, 'w').write(%r)"
    assert build(site, before=upgrade % backend(2)["backend/__init__.py"]) == "1 bypass"
    assert build(site) == "2 miss"


EXTENSION = """
#include <Python.h>
int compiler_level(void);
static PyObject *level(PyObject *self, PyObject *unused) {
    return PyLong_FromLong(compiler_level());
}
static PyMethodDef methods[] = {{"level", level, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "backend", NULL, -1, methods};
PyMODINIT_FUNC PyInit_backend(void) { return PyModule_Create(&module); }
"""


def test_a_rebuilt_library_that_an_extension_links_to(tmp_path):
    def compile_c(source, output, *flags):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", output, *flags]
        subprocess.run(command, input=source, text=True, cwd=tree, check=True)

    tree = tmp_path / "build"
    tree.mkdir()
    for level in (1, 2):
        compile_c(f"int compiler_level(void) {{ return {level}; }}", f"level{level}")
    shutil.copy(tree / "level1", tree / "libcompiler.so")
    flags = f"-I{sysconfig.get_path('include')}", "-L.", "-lcompiler", "-Wl,-rpath,$ORIGIN"
    compile_c(EXTENSION, "backend.so", *flags)
    assert build(tree) == "1 miss"
    assert build(shutil.copytree(tree, tmp_path / "copy")) == "1 hit"
    rebuild = "import backend; os.replace(sys.path[0] + '/level2', sys.path[0] + '/libcompiler.so')"
    assert build(tree, top=rebuild) == "1 bypass"
    assert build(tree) == "2 miss"


def test_ircache_itself_does_not_count(site, tmp_path):
    install(site, "backend", backend(1))
    copy = shutil.copytree(ROOT / "src/ircache", tmp_path / "next/ircache")
    with open(copy / "_core/names.py", "a") as file:
        file.write("\nNEW = 1\n")
    source = PROGRAM.format(
        site=str(site), top="import backend", inside="ircache.short_name('')", before="", after=""
    )
    assert script(source) == "1 miss"
    assert script(source, env={"PYTHONPATH": str(copy.parent)}) == "1 hit"


def test_a_checkout_that_shadows_an_installed_package(site, tmp_path):
    install(site, "core", {"core.py": "N = 0"})
    install(site, "backend", {"backend.py": "import core\ndef level(): return core.N"}, ["core"])
    assert build(site) == "0 miss"
    shadow = f"sys.path.insert(0, {str(tmp_path)!r}); import backend"
    for level, outcome in [(1, "miss"), (1, "hit"), (2, "miss")]:
        (tmp_path / "core.py").write_text(f"N = {level}")
        assert build(site, top=shadow) == f"{level} {outcome}"


def test_a_package_that_no_requirement_names_and_that_has_no_record(site):
    source = "def level():\n import turbo\n return turbo.N"
    install(site, "backend", {"backend.py": source}, ["turbo; extra == 'fast'"])
    for level, outcome in [(1, "miss"), (1, "hit"), (2, "miss")]:
        (site / "turbo.py").write_text(f"N = {level}")
        assert build(site) == f"{level} {outcome}"


def test_a_rebuilt_library_that_ctypes_loads(site, tmp_path):
    library = tmp_path / "libcompiler.so"
    source = f"import ctypes\nlib = ctypes.CDLL({str(library)!r})\ndef level(): return lib.level()"
    install(site, "backend", {"backend.py": source})
    for level, outcome in [(1, "miss"), (1, "hit"), (2, "miss")]:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=f"int level() {{ return {level}; }}", text=True, check=True)
        assert build(site) == f"{level} {outcome}"


def test_a_dsl_whose_own_package_holds_its_binding(tmp_path):
    (tmp_path / "backend/_mlir_libs").mkdir(parents=True)
    for level, outcome in [(1, "miss"), (1, "hit"), (2, "miss")]:
        (tmp_path / "backend/__init__.py").write_text(f"def level(): return {level}")
        assert build(tmp_path) == f"{level} {outcome}"


def test_a_table_that_is_filled_before_it_is_named_costs_one_more_miss(site):
    source = (
        "class Table: pass\ntable = Table()\ntables = [table]\n"
        "def read(): return table.level\n"
        "def level():\n tables[0].level = 1\n return read()"
    )
    install(site, "backend", {"backend.py": source})
    assert [build(site) for _ in range(3)] == ["1 miss", "1 miss", "1 hit"]


@pytest.fixture(params=["sha1", "none"], ids="build id {}".format)
def compiler(request, site, tmp_path):
    """The large library of an installed wheel."""
    source = """
        char table[1 << 21] = {[1 << 20] = 'L', 'V', 'L', '1'};
        int level() { return table[(1 << 20) + 3] - '0'; }
    """
    command = ["cc", "-shared", "-fPIC", f"-Wl,--build-id={request.param}", "-xc", "-", "-o", "lib"]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    load = "import ctypes\nlib = ctypes.CDLL(__path__[0] + '/lib.so')\n"
    files = {"backend/lib.so": (tmp_path / "lib").read_bytes()}
    install(
        site, "backend", files | {"backend/__init__.py": f"{load}def level(): return lib.level()"}
    )
    return site / "backend/lib.so"


COUNT_HASHED = {
    "before": "import hashlib; hashed, real = [], hashlib.file_digest\n"
    "hashlib.file_digest = lambda file, name: hashed.append(file) or real(file, name)",
    "after": "print(len(hashed))",
}


def test_an_image_with_fresh_times_hits_without_hashing(compiler, site, tmp_path, monkeypatch):
    assert build(site) == "1 miss"
    image = shutil.copytree(site, tmp_path / "image/site-packages")
    for age, name in enumerate(
        ["backend/__init__.py", "backend/lib.so", "backend-1.0.dist-info/RECORD"]
    ):
        os.utime(image / name, (time.time() - age,) * 2)
    monkeypatch.setenv("IRCACHE_READ_ONLY", "1")
    assert build(image, **COUNT_HASHED) == "1 hit\n0"
    monkeypatch.setenv("IRCACHE_READ_ONLY", "0")
    assert [build(image, **COUNT_HASHED) for _ in range(2)] == ["1 hit\n1", "1 hit\n0"]


@pytest.mark.parametrize("read_only", "01")
def test_a_large_binary_that_is_touched_or_patched(compiler, read_only, site, monkeypatch):
    assert build(site) == "1 miss"
    monkeypatch.setenv("IRCACHE_READ_ONLY", read_only)
    compiler.touch()
    assert build(site) == "1 hit"
    compiler.write_bytes(compiler.read_bytes().replace(b"LVL1", b"LVL2"))
    assert build(site) == "2 miss"
