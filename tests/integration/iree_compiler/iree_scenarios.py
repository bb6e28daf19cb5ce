"""Programs that compile with IREE: `python iree_scenarios.py NAME WAY [stock]`.

A scenario yields each result with the outcome that the cache must have for it. The digests are
printed, so that a test can compare them with those of a run without ircache.
"""

import contextlib
import hashlib
import io
import os
import shutil
import struct
import sys
from pathlib import Path

from iree.compiler import (
    CompilerToolError,
    TempFileSaver,
    compile_file,
    compile_str,
    ir,
    query_available_targets,
)
from iree.compiler.api import Output, Session, Source, _initializeGlobalCL
from iree.compiler.api.ctypes_dl import PipelineType

import ircache
from ircache.integrations import iree

VMVX = "--iree-hal-target-backends=vmvx"
CPU = "--iree-hal-target-backends=llvm-cpu"
GENERIC, ZEN = "--iree-llvmcpu-target-cpu=generic", "--iree-llvmcpu-target-cpu=znver3"
SCALAR = """
func.func @main(%a: i32) -> i32 {
  %c = arith.constant 7 : i32
  %0 = arith.muli %a, %c : i32
  return %0 : i32
}"""
WEIGHTS = """
func.func @main(%a: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a) -> tensor<4xf32> {
    %0 = arith.mulf %x, %w : tensor<4xf32>
    scf.yield %0 : tensor<4xf32>
  }
  return %r : tensor<4xf32>
}
{-# dialect_resources: { builtin: { w: "0x040000000000803F000000400000404000008040" } } #-}"""
PARAMETER = """
util.global private @w = #stream.parameter.named<"model"::"w"> : tensor<1xf32>
func.func @main() -> tensor<1xf32> {
  %0 = util.global.load @w : tensor<1xf32>
  return %0 : tensor<1xf32>
}"""
# The compiler copies an external object into the binary without looking at it.
EXTERNAL = """
// A comment with one " in it.
"hal.executable.source"() <{sym_name = "external", objects = #hal.executable.objects<{
  #hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb"> = [
    #hal.executable.object<{path = "PATH"}>
  ]
}>}> ({
  hal.executable.export public @run ordinal(0) layout(#hal.pipeline.layout<bindings = [
    #hal.pipeline.binding<storage_buffer>
  ]>) count(%device: !hal.device) -> (index, index, index) {
    %c1 = arith.constant 1 : index
    hal.return %c1, %c1, %c1 : index, index, index
  }
  "hal.executable.source_end"() : () -> ()
}) : () -> ()
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = flow.dispatch @external::@run(%a) : (tensor<4xf32>) -> %a
  return %0 : tensor<4xf32>
}"""
SPEC = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %0 = transform.apply_registered_pass "PASS" to %root : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}"""


def session_with(*flags):
    session = Session()
    session.set_flags(*flags)
    return session


def parsed(session, source):
    invocation = session.invocation()
    invocation.enable_console_diagnostics()
    data = source if isinstance(source, bytes) else source.encode()
    assert invocation.parse_source(Source.wrap_buffer(session, data))
    return invocation


def written(write):
    output = Output.open_membuffer()
    write(output)
    return bytes(output.map_memory())


def binary_of(invocation):
    assert invocation.execute()
    return written(invocation.output_vm_bytecode)


def as_bytecode(source):
    return written(parsed(Session(), source).output_ir_bytecode)


WAYS = {
    "tool": lambda source, *flags: compile_str(source, extra_args=flags),
    "api": lambda source, *flags: binary_of(parsed(session_with(*flags), source)),
}
SCENARIOS = {}


def scenario(*ways):
    def register(function):
        SCENARIOS.update({(function.__name__, way): function for way in ways or WAYS})
        return function

    return register


def write_parameter(path, value):
    header = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'.ljust(56)
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<f", value))


@scenario()
def the_source_and_the_flags_count(build):
    yield "miss", build(WEIGHTS, CPU, GENERIC)
    yield "hit", build(WEIGHTS, CPU, GENERIC)
    yield "miss", build(WEIGHTS, CPU, ZEN)
    yield "miss", build(WEIGHTS.replace('8040"', '8041"'), CPU, ZEN)
    yield "miss", build(SCALAR, VMVX)
    yield "miss", build("\n" + SCALAR, VMVX)  # The binary has the line numbers.
    with ircache.checking():
        yield "hit", build(WEIGHTS, CPU, GENERIC)
    with ircache.disabled():
        yield "disabled", build(SCALAR, VMVX)


@scenario()
def variables_count(build):
    yield "miss", build(SCALAR, VMVX)
    os.environ["UNRELATED"] = "1"
    yield "hit", build(SCALAR, VMVX)
    os.environ["IREE_COMPILER_TASK_COUNT"] = "1"
    yield "miss", build(SCALAR, VMVX)


@scenario()
def imported_parameters_count(build):
    flags = VMVX, "--iree-parameter-import=model=my weights.safetensors"
    flags += ("--iree-parameter-import-maximum-size=100",)
    for outcome, value in [("miss", 1), ("hit", 1), ("miss", 2)]:
        write_parameter("my weights.safetensors", value)
        yield outcome, build(PARAMETER, *flags)


@scenario()
def a_transform_spec_and_the_files_it_names_count(build):
    Path("spec.mlir").write_text(SPEC.replace("PASS", "cse"))
    flags = VMVX, "--iree-preprocessing-transform-spec-filename=spec.mlir"
    yield "miss", build(PARAMETER, *flags)
    yield "hit", build(PARAMETER, *flags)
    options = 'with options = {"paths" = "model=w.safetensors", "maximum-size" = 100} to'
    spec = SPEC.replace("PASS", "iree-io-import-parameters").replace(" to", f" {options}")
    Path("spec.mlir").write_text(spec)
    for outcome, value in [("miss", 1), ("hit", 1), ("miss", 2)]:
        write_parameter("w.safetensors", value)
        yield outcome, build(PARAMETER, *flags)


@scenario()
def a_file_in_a_pass_pipeline_counts(build):
    passes = "builtin.module(iree-io-import-parameters{maximum-size=100 paths=model=w.safetensors})"
    for outcome, value in [("miss", 1), ("hit", 1), ("miss", 2)]:
        write_parameter("w.safetensors", value)
        yield outcome, build(PARAMETER, VMVX, f"--iree-preprocessing-pass-pipeline={passes}")


@scenario()
def a_folder_that_a_pass_reads_counts(build):
    passes = "builtin.module(iree-util-link-modules{library-path=libraries})"
    options = ' with options = {"library-path" = "libraries"} to'
    spec = SPEC.replace("PASS", "iree-util-link-modules").replace(" to", options)
    Path("spec.mlir").write_text(spec)
    caller = """
    util.func private @lib.get() -> i32
    util.func @main() -> i32 { %0 = util.call @lib.get() : () -> i32  util.return %0 : i32 }"""
    os.mkdir("libraries")
    for outcome, value in [("miss", 1), ("hit", 1), ("miss", 2)]:
        body = f"%0 = arith.constant {value} : i32  util.return %0 : i32"
        Path("libraries/lib.mlir").write_text(f"module @lib {{util.func @get() -> i32 {{{body}}}}}")
        for flag in (f"pass-pipeline={passes}", "transform-spec-filename=spec.mlir"):
            yield outcome, build(caller, VMVX, f"--iree-preprocessing-{flag}")


@scenario()
def an_external_object_counts(build):
    source = EXTERNAL.replace("PATH", r"k\C3\A9 1.spv")
    for form in (source, as_bytecode(source.replace("@main", "@other"))):
        for outcome, content in [("miss", b"1111"), ("hit", b"1111"), ("miss", b"2222")]:
            Path("ké 1.spv").write_bytes(content)
            yield outcome, build(form, "--iree-hal-target-device=vulkan")


@scenario("tool")
def an_object_on_the_search_path_counts(build):
    flags = "--iree-hal-target-device=vulkan", "--iree-hal-executable-object-search-path", "objects"
    os.mkdir("objects")
    for outcome, content in [("miss", b"1111"), ("hit", b"1111"), ("miss", b"2222")]:
        Path("objects/k.spv").write_bytes(content)
        Path(f"objects/unrelated-{outcome}").touch()
        yield outcome, build(EXTERNAL.replace("PATH", "k.spv"), *flags)


@scenario("tool")
def a_folder_of_substitutes_counts(build):
    flags = "--iree-hal-target-device=vulkan", "--iree-hal-substitute-executable-objects-from=new"
    os.mkdir("new")
    Path("k.spv").write_bytes(b"1111")
    source = EXTERNAL.replace("PATH", "k.spv")
    yield "miss", build(source, *flags)
    yield "hit", build(source, *flags)
    Path("new/external.spv").write_bytes(b"2222")
    yield "miss", build(source, *flags)


@scenario("tool")
def response_files_count(build):
    Path("outer").write_text(f"{VMVX} @inner")
    flags = (
        "--iree-parameter-import-maximum-size=100 '--iree-parameter-import=model=#1 .safetensors'"
    )
    Path("inner").write_text(flags)
    for outcome, value in [("miss", 1), ("hit", 1), ("miss", 2)]:
        write_parameter("#1 .safetensors", value)
        yield outcome, build(PARAMETER, "@outer")
    Path("inner").write_text("")
    yield "miss", build(PARAMETER, "@outer")
    Path("inner").write_text("--mlir-timing")
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        yield "disabled", build(PARAMETER, "@outer")
    assert "Execution time report" in errors.getvalue()


@scenario()
def dumps_are_made_each_time(build):
    for _ in range(2):
        yield "disabled", build(WEIGHTS, VMVX, "--iree-hal-dump-executable-sources-to=dumps")
        assert os.listdir("dumps")
        shutil.rmtree("dumps")
    yield "disabled", build(WEIGHTS, VMVX, "--iree-parameter-export=out.irpa")


@scenario("tool")
def saved_temporaries_are_made_each_time(build):
    yield "miss", build(SCALAR, VMVX)
    with TempFileSaver("temps"):
        yield "disabled", build(SCALAR, VMVX)
    os.environ["IREE_SAVE_TEMPS"] = "others"
    yield "disabled", build(SCALAR, VMVX)
    assert os.path.exists("temps/core-output.bin") and os.path.exists("others/core-output.bin")


@scenario()
def another_linker_is_always_run(build):
    linker = os.path.join(os.path.dirname(ir.__file__), "_mlir_libs/iree-lld")
    Path("lld").write_text(f'#!/bin/sh\ntouch linked\nexec {linker} "$@"\n')
    os.chmod("lld", 0o755)
    for _ in range(2):
        yield "unkeyable", build(WEIGHTS, CPU, GENERIC, "--iree-llvmcpu-embedded-linker-path=./lld")
        os.remove("linked")


@scenario("tool")
def files_go_in_and_out(build):
    def to_file(path):
        assert compile_file("in.mlir", output_file=path, extra_args=[VMVX]) is None
        return Path(path).read_bytes()

    Path("in.mlir").write_text(SCALAR)
    yield "miss", to_file("a.vmfb")
    os.remove("a.vmfb")
    yield "hit", to_file("a.vmfb")
    yield "hit", to_file(Path("b.vmfb"))
    Path("in.mlir").write_text(SCALAR.replace("7", "8"))
    yield "miss", to_file("a.vmfb")
    shutil.copy("in.mlir", "other.mlir")
    yield "miss", compile_file("in.mlir", extra_args=[VMVX])
    yield "miss", compile_file("other.mlir", extra_args=[VMVX])
    yield "hit", error_of(to_file, "missing/a.vmfb")
    Path("in.mlir").write_text(SCALAR.replace("muli", "nothing"))
    yield "miss", error_of(to_file, "a.vmfb")
    yield "miss", error_of(to_file, "a.vmfb") + repr(sorted(os.listdir())).encode()
    os.remove("in.mlir")
    yield "unkeyable", error_of(to_file, "a.vmfb")


def error_of(function, *args):
    try:
        function(*args)
    except CompilerToolError as error:
        return str(error).encode()
    raise AssertionError("it did not fail")


@scenario("tool")
def a_hit_repeats_the_warnings(build):
    for outcome in ("miss", "hit"):
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            binary = compile_str(WEIGHTS, target_backends=["llvm-cpu"])
        assert "generic CPU" in errors.getvalue()
        yield outcome, binary + errors.getvalue().encode()


@scenario("tool")
def another_compiler_is_always_run(build):
    compiler = os.path.join(os.path.dirname(ir.__file__), "_mlir_libs/iree-compile")
    os.symlink(compiler, "iree-compile")
    os.environ["IREE_TOOL_PATH"] = os.getcwd()
    yield "unkeyable", build(SCALAR, VMVX)
    yield "", repr(sorted(query_available_targets())).encode()


@scenario("api")
def a_hit_repeats_the_diagnostics(build):
    for outcome in ("miss", "hit"):
        with open("errors", "w") as file:
            os.dup2(file.fileno(), 2)
        yield outcome, build(WEIGHTS, CPU)
        assert Path("errors").read_text().count("warning: while creating CPU target") == 1


@scenario("api")
def a_failure_is_not_stored(build):
    for _ in range(2):
        invocation = parsed(session_with("--iree-hal-target-backends=nothing"), WEIGHTS)
        yield "miss", repr(invocation.execute()).encode()


@scenario("api")
def the_ir_is_lowered_after_a_hit(build):
    for outcome in ("miss", "hit"):
        session = session_with(VMVX)
        module = ir.Module.parse(SCALAR, session.context)
        invocation = session.invocation()
        invocation.import_module(module.operation)
        assert invocation.execute() and "vm.module" in str(module)
        text = module.operation.get_asm(binary=True, enable_debug_info=True)
        yield outcome, text + written(invocation.output_vm_bytecode)
    for outcome in ("miss", "hit"):
        invocation = parsed(session_with(VMVX), SCALAR)
        assert invocation.execute(PipelineType.IREE_COMPILER_PIPELINE_PRECOMPILE)
        text = written(invocation.output_ir)
        assert invocation.execute_text_pass_pipeline("canonicalize")
        yield outcome, text + str(invocation.export_module()).encode()
    yield "miss", build(SCALAR, VMVX)


@scenario("api")
def a_session_ignores_a_later_cpu_with_or_without_a_hit(build):
    yield "miss", build(WEIGHTS, CPU, GENERIC)
    session = session_with(CPU, GENERIC)
    yield "hit", binary_of(parsed(session, WEIGHTS))
    session.set_flags(ZEN)
    yield "miss", binary_of(parsed(session, WEIGHTS.replace("w>", "v>").replace("w:", "v:")))
    yield "miss", build(WEIGHTS.replace("w>", "v>").replace("w:", "v:"), CPU, GENERIC, ZEN)


@scenario("api")
def global_flags_count(build):
    source = SCALAR.replace("i32", "index")
    yield "miss", build(source, VMVX)
    older = session_with(VMVX)
    Path("flags").write_text("--iree-vm-target-index-bits=32")
    _initializeGlobalCL("program", "@flags")
    os.remove("flags")
    yield "miss", build(source, VMVX)
    yield "hit", build(source, VMVX)
    yield "miss", binary_of(parsed(older, source))


@scenario("api")
def large_weights_are_not_stored(build):
    from ircache.integrations.iree import _api

    source = WEIGHTS.replace("<4x", "<40000x").replace(
        "0000803F000000400000404000008040", "4" * 320000
    )
    _api._BYTES_LOADED_IN_A_SECOND = 1000
    yield "too_large", build(source, VMVX)
    _api._LARGEST = 100_000
    yield "unkeyable", build(source, VMVX)


@scenario()
def a_persistent_caller_is_told_of_the_files(build):
    source = EXTERNAL.replace("PATH", "k.spv")
    Path("k.spv").write_bytes(b"1111")
    yield "miss", build(source, "--iree-hal-target-device=vulkan")
    outer = ircache.persistent_cache_ir(build) if "stock" not in sys.argv else build
    yield "hit", outer(source, "--iree-hal-target-device=vulkan")
    yield "", outer(source, "--iree-hal-target-device=vulkan")
    Path("k.spv").write_bytes(b"2222")
    yield "miss", outer(source, "--iree-hal-target-device=vulkan")


def outcomes():
    stats = [cache.cache_stats() for cache in ircache.caches()]
    stats = [each for each in stats if each.name.startswith("iree.")]
    found = [["hit"] * each.hits + ["miss"] * each.misses for each in stats]
    found += [[reason] * count for each in stats for reason, count in each.bypasses.items()]
    return [outcome for some in found for outcome in some]


def main(name, way, stock=False):
    if not stock:
        iree.install()
    expected = []
    for outcome, result in SCENARIOS[name, way](WAYS[way]):
        expected += [outcome] if outcome else []
        assert stock or sorted(outcomes()) == sorted(expected), (outcomes(), expected)
        print(outcome, hashlib.sha256(result).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
