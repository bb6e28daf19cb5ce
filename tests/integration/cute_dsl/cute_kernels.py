"""CuTe DSL kernels that compile with no GPU, torch or numpy.

    python cute_kernels.py [name ...]                    # full compile, print traced IR
    CUTE_DSL_DRYRUN=1 python cute_kernels.py [name ...]  # trace only

They are compile workloads: none has been run on a GPU.
"""

import math
import operator
import os
import sys

os.environ.setdefault("CUTE_DSL_ARCH", "sm_80")
os.environ.setdefault("CUTE_DSL_DISABLE_FILE_CACHING", "1")

import cutlass
import cutlass.cute as cute
from cutlass import Constexpr, Float16, Float32, Int32
from cutlass.cute.nvgpu import cpasync, warp
from cutlass.cute.runtime import make_fake_compact_tensor
from cutlass.cutlass_dsl import CuTeDSL

try:
    from cutlass.memory import SmemAllocator
except ModuleNotFoundError:  # Older releases keep it here.
    from cutlass.utils import SmemAllocator


@cute.kernel
def transpose_kernel(src: cute.Tensor, dst: cute.Tensor, tile: Constexpr):
    tx, ty, _ = cute.arch.thread_idx()
    bx, by, _ = cute.arch.block_idx()
    padded = cute.make_layout((tile, tile), stride=(tile + 1, 1))
    stage = SmemAllocator().allocate_tensor(Float32, padded, 16)
    src_tile = cute.local_tile(src, (tile, tile), (by, bx))
    dst_tile = cute.local_tile(dst, (tile, tile), (bx, by))
    for step in cutlass.range_constexpr(tile // 8):
        r = ty + step * 8
        if by * tile + r < src.shape[0] and bx * tile + tx < src.shape[1]:
            stage[r, tx] = src_tile[r, tx]
    cute.arch.sync_threads()
    for step in cutlass.range_constexpr(tile // 8):
        r = ty + step * 8
        if bx * tile + r < dst.shape[0] and by * tile + tx < dst.shape[1]:
            dst_tile[r, tx] = stage[tx, r]


@cute.jit
def transpose(src: cute.Tensor, dst: cute.Tensor, tile: Constexpr):
    grid = (cute.ceil_div(src.shape[1], tile), cute.ceil_div(src.shape[0], tile), 1)
    transpose_kernel(src, dst, tile).launch(grid=grid, block=(tile, 8, 1))


@cute.kernel
def matmul_kernel(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, tile: Constexpr):
    tx, ty, _ = cute.arch.thread_idx()
    bx, by, _ = cute.arch.block_idx()
    smem = SmemAllocator()
    square = cute.make_layout((tile, tile), stride=(tile, 1))
    sa = smem.allocate_tensor(Float32, square, 16)
    sb = smem.allocate_tensor(Float32, square, 16)
    ga = cute.local_tile(a, (tile, tile), (by, None))
    gb = cute.local_tile(b, (tile, tile), (None, bx))
    row, col = by * tile + ty, bx * tile + tx
    acc = Float32(0.0)
    for k in range(cute.size(ga, mode=[2])):
        sa[ty, tx] = Float32(0.0)
        sb[ty, tx] = Float32(0.0)
        if row < a.shape[0] and k * tile + tx < a.shape[1]:
            sa[ty, tx] = ga[ty, tx, k]
        if col < b.shape[1] and k * tile + ty < b.shape[0]:
            sb[ty, tx] = gb[ty, tx, k]
        cute.arch.sync_threads()
        for i in cutlass.range_constexpr(tile):
            acc = acc + sa[ty, i] * sb[i, tx]
        cute.arch.sync_threads()
    if row < c.shape[0] and col < c.shape[1]:
        c[row, col] = acc


@cute.jit
def matmul(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, tile: Constexpr):
    grid = (cute.ceil_div(c.shape[1], tile), cute.ceil_div(c.shape[0], tile), 1)
    matmul_kernel(a, b, c, tile).launch(grid=grid, block=(tile, tile, 1))


@cute.jit
def block_reduce(value, scratch: cute.Tensor, combine: Constexpr):
    """Combine one value per thread; `scratch` has a slot for each warp."""
    tid, _, _ = cute.arch.thread_idx()
    for bit in cutlass.range_constexpr(5):
        value = combine(value, cute.arch.shuffle_sync_bfly(value, 1 << bit))
    if tid % 32 == 0:
        scratch[tid // 32] = value
    cute.arch.sync_threads()
    value = scratch[0]
    for slot in cutlass.range_constexpr(1, cute.size(scratch)):
        value = combine(value, scratch[slot])
    # The next reduction overwrites the slots.
    cute.arch.sync_threads()
    return value


@cute.kernel
def softmax_kernel(src: cute.Tensor, dst: cute.Tensor, threads: Constexpr):
    tid, _, _ = cute.arch.thread_idx()
    row, _, _ = cute.arch.block_idx()
    scratch = SmemAllocator().allocate_tensor(Float32, cute.make_layout(threads // 32), 16)
    logits, probs = src[row, None], dst[row, None]
    peak = Float32(-math.inf)
    for col in range(tid, src.shape[1], threads):
        peak = cute.arch.fmax(peak, logits[col])
    peak = block_reduce(peak, scratch, cute.arch.fmax)
    total = Float32(0.0)
    for col in range(tid, src.shape[1], threads):
        weight = cute.math.exp(logits[col] - peak, fastmath=True)
        probs[col] = weight
        total += weight
    total = block_reduce(total, scratch, operator.add)
    for col in cutlass.range(tid, src.shape[1], threads, unroll=2):
        probs[col] = probs[col] / total


@cute.jit
def softmax(src: cute.Tensor, dst: cute.Tensor, threads: Constexpr):
    softmax_kernel(src, dst, threads).launch(grid=(src.shape[0], 1, 1), block=(threads, 1, 1))


@cute.kernel
def histogram_kernel(samples: cute.Tensor, edges: cute.Tensor, counts: cute.Tensor):
    """Count samples between sorted edges; the first and last counts take the outliers."""
    tid, _, _ = cute.arch.thread_idx()
    bid, _, _ = cute.arch.block_idx()
    threads, _, _ = cute.arch.block_dim()
    blocks, _, _ = cute.arch.grid_dim()
    last = edges.shape[0] - 1
    for i in range(bid * threads + tid, samples.shape[0], blocks * threads):
        x = samples[i]
        slot = Int32(0)
        if x >= edges[last]:
            slot = last + 1
        elif x >= edges[0]:
            low, high = Int32(0), last
            while high - low > 1:
                middle = low + (high - low) // 2
                if x < edges[middle]:
                    high = middle
                else:
                    low = middle
            slot = high
        cute.arch.atomic_add(counts.iterator + slot, Int32(1))


@cute.jit
def histogram(samples: cute.Tensor, edges: cute.Tensor, counts: cute.Tensor):
    blocks = cutlass.min(cute.ceil_div(samples.shape[0], 256), 1024)
    histogram_kernel(samples, edges, counts).launch(grid=(blocks, 1, 1), block=(256, 1, 1))


@cute.kernel
def pool_kernel(src: cute.Tensor, dst: cute.Tensor, owner: cute.Layout):
    tid, _, _ = cute.arch.thread_idx()
    bid, _, _ = cute.arch.block_idx()
    window = cute.composition(src[(None, None), bid], owner)[tid, None]
    held = cute.make_rmem_tensor(window.shape, Float32)
    cute.autovec_copy(window, held)
    total = held.load().reduce(cute.ReductionOp.ADD, 0.0, 0)
    dst[(tid // 16, tid % 16), bid] = total / cute.size(held)


@cute.jit
def pool(src: cute.Tensor, dst: cute.Tensor, window: Constexpr):
    """Average square windows; `dst` must be a whole number of 8x16 tiles."""
    src_tiles = cute.zipped_divide(src, (8 * window, 16 * window))
    dst_tiles = cute.zipped_divide(dst, (8, 16))
    # Raking gives each thread adjacent pixels; the inverse maps (thread, value) to a pixel.
    threads = cute.make_ordered_layout((8, 16), order=(1, 0))
    values = cute.make_ordered_layout((window, window), order=(1, 0))
    inverse = cute.right_inverse(cute.raked_product(threads, values))
    owner = cute.composition(inverse, cute.make_layout((128, window * window)))
    grid = (cute.size(dst_tiles, mode=[1]), 1, 1)
    pool_kernel(src_tiles, dst_tiles, owner).launch(grid=grid, block=(128, 1, 1))


def row_copy(op, dtype, rows, lanes):
    """A copy by rows x lanes threads, each moving 128 bits of one row."""
    atom = cute.make_copy_atom(op, dtype, num_bits_per_copy=128)
    threads = cute.make_ordered_layout((rows, lanes), order=(1, 0))
    return cute.make_tiled_copy_tv(atom, threads, cute.make_layout((1, 128 // dtype.width)))


@cute.kernel
def swiglu_kernel(
    gate: cute.Tensor, up: cute.Tensor, dst: cute.Tensor, mover: cute.TiledCopy, tile: Constexpr
):
    tid, _, _ = cute.arch.thread_idx()
    bx, by, _ = cute.arch.block_idx()
    mine = mover.get_slice(tid)
    my_gate, my_up, my_dst, coords = [
        mine.partition_S(cute.local_tile(whole, tile, (by, bx)))
        for whole in (gate, up, dst, cute.make_identity_tensor(dst.shape))
    ]
    # Rows are whole vectors long, so one flag guards a vector.
    inside = cute.make_rmem_tensor((1, *coords.shape[1:]), cutlass.Boolean)
    for i in cutlass.range_constexpr(coords.shape[1]):
        for j in cutlass.range_constexpr(coords.shape[2]):
            inside[0, i, j] = cute.elem_less(coords[0, i, j], dst.shape)
    g, u = cute.make_rmem_tensor_like(my_gate), cute.make_rmem_tensor_like(my_up)
    g.fill(0.0)
    u.fill(0.0)
    cute.copy(mover, my_gate, g, pred=inside)
    cute.copy(mover, my_up, u, pred=inside)
    x = g.load().to(Float32)
    y = x * u.load().to(Float32) / (1.0 + cute.math.exp(-x, fastmath=True))
    g.store(y.to(Float16))
    cute.copy(mover, g, my_dst, pred=inside)


@cute.jit
def swiglu(gate: cute.Tensor, up: cute.Tensor, dst: cute.Tensor):
    tile = (16, 128)
    mover = row_copy(cute.nvgpu.CopyUniversalOp(), Float16, 8, 16)
    grid = (cute.ceil_div(dst.shape[1], tile[1]), cute.ceil_div(dst.shape[0], tile[0]), 1)
    swiglu_kernel(gate, up, dst, mover, tile).launch(grid=grid, block=(128, 1, 1))


@cute.kernel
def column_sum_kernel(src: cute.Tensor, dst: cute.Tensor, loader: cute.TiledCopy, rows: Constexpr):
    tid, _, _ = cute.arch.thread_idx()
    bid, _, _ = cute.arch.block_idx()
    two_tiles = cute.make_ordered_layout((rows, 128, 2), order=(1, 0, 2))
    stages = SmemAllocator().allocate_tensor(Float32, two_tiles, 16)
    strip = cute.local_tile(src, (rows, 128), (None, bid))
    mine = loader.get_slice(tid)
    source, target = mine.partition_S(strip), mine.partition_D(stages)
    steps = cute.size(strip, mode=[2])
    cute.copy(loader, source[None, None, None, 0], target[None, None, None, 0])
    cute.arch.cp_async_commit_group()
    total = Float32(0.0)
    for step in range(steps):
        ahead = step + 1
        if ahead < steps:
            cute.copy(loader, source[None, None, None, ahead], target[None, None, None, ahead % 2])
        # Commit even an empty group, so that the wait always covers this step's tile.
        cute.arch.cp_async_commit_group()
        cute.arch.cp_async_wait_group(1)
        cute.arch.sync_threads()
        total += stages[None, tid, step % 2].load().reduce(cute.ReductionOp.ADD, 0.0, 0)
        cute.arch.sync_threads()
    dst[bid * 128 + tid] = total


@cute.jit
def column_sum(src: cute.Tensor, dst: cute.Tensor, rows: Constexpr):
    """Sum columns, double-buffered; `src` must be a whole number of rows x 128 tiles."""
    loader = row_copy(cpasync.CopyG2SOp(), Float32, 4, 32)
    grid = (src.shape[1] // 128, 1, 1)
    column_sum_kernel(src, dst, loader, rows).launch(grid=grid, block=(128, 1, 1))


@cute.kernel
def mma_gemm_kernel(
    a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, loader: cute.TiledCopy, mma: cute.TiledMma
):
    tid, _, _ = cute.arch.thread_idx()
    bx, by, _ = cute.arch.block_idx()
    smem = SmemAllocator()
    # Eight halves of padding keep ldmatrix rows aligned and on different banks.
    padded = cute.make_layout((64, 32), stride=(40, 1))
    sa = smem.allocate_tensor(Float16, padded, 16)
    sb = smem.allocate_tensor(Float16, padded, 16)
    my_load, my_mma = loader.get_slice(tid), mma.get_slice(tid)
    ga = my_load.partition_S(cute.local_tile(a, (64, 32), (by, None)))
    gb = my_load.partition_S(cute.local_tile(b, (64, 32), (bx, None)))
    out = my_mma.partition_C(cute.local_tile(c, (64, 64), (by, bx)))
    ra = mma.make_fragment_A(my_mma.partition_A(sa))
    rb = mma.make_fragment_B(my_mma.partition_B(sb))
    acc = mma.make_fragment_C(out)
    acc.fill(0.0)
    ldmatrix = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(num_matrices=4), Float16)
    read_a = cute.make_tiled_copy_A(ldmatrix, mma)
    read_b = cute.make_tiled_copy_B(ldmatrix, mma)
    my_a, my_b = read_a.get_slice(tid), read_b.get_slice(tid)
    for k in range(cute.size(ga, mode=[3])):
        cute.copy(loader, ga[None, None, None, k], my_load.partition_D(sa))
        cute.copy(loader, gb[None, None, None, k], my_load.partition_D(sb))
        cute.arch.cp_async_commit_group()
        cute.arch.cp_async_wait_group(0)
        cute.arch.sync_threads()
        cute.copy(read_a, my_a.partition_S(sa), my_a.retile(ra))
        cute.copy(read_b, my_b.partition_S(sb), my_b.retile(rb))
        cute.gemm(mma, acc, ra, rb, acc)
        cute.arch.sync_threads()
    halves = cute.make_rmem_tensor_like(acc, Float16)
    halves.store(acc.load().to(Float16))
    cute.autovec_copy(halves, out)


@cute.jit
def mma_gemm(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor):
    """c = a @ b.T on tensor cores; (m, n, k) must be multiples of (64, 64, 32)."""
    loader = row_copy(cpasync.CopyG2SOp(), Float16, 32, 4)
    op = warp.MmaF16BF16Op(Float16, Float32, (16, 8, 16))
    # 32 columns give each warp the four 8x8 blocks of b that one ldmatrix reads.
    mma = cute.make_tiled_mma(op, (2, 2, 1), permutation_mnk=(32, 32, 16))
    grid = (c.shape[1] // 64, c.shape[0] // 64, 1)
    mma_gemm_kernel(a, b, c, loader, mma).launch(grid=grid, block=(128, 1, 1))


def matrix(dtype=Float32, multiple=1):
    # 128-bit copies compile only if every row is known to start on a vector boundary.
    shape = (cute.sym_int(), cute.sym_int(divisibility=multiple))
    return make_fake_compact_tensor(dtype, shape, stride_order=(1, 0), assumed_align=16)


def vector(dtype=Float32):
    return make_fake_compact_tensor(dtype, (cute.sym_int(),), assumed_align=16)


# name -> function returning the arguments of cute.compile
KERNELS = {
    "transpose": lambda: (transpose, matrix(), matrix(), 32),
    "matmul": lambda: (matmul, matrix(), matrix(), matrix(), 16),
    "softmax": lambda: (softmax, matrix(), matrix(), 128),
    "histogram": lambda: (histogram, vector(), vector(), vector(Int32)),
    "pool": lambda: (pool, matrix(Float32, 64), matrix(Float32, 16), 4),
    "swiglu": lambda: (swiglu, *(matrix(Float16, 8) for _ in range(3))),
    "column_sum": lambda: (column_sum, matrix(Float32, 128), vector(), 16),
    "mma_gemm": lambda: (mma_gemm, matrix(Float16, 32), matrix(Float16, 32), matrix(Float16, 64)),
}


def traced_ir(args, debug_info=False):
    """Compile, and return the module's text as traced, before any pass."""
    texts = []

    def grab(_dsl, module, _name):
        texts.append(module.operation.get_asm(enable_debug_info=debug_info))

    with CuTeDSL._get_dsl().trace_finalize_hooks(grab):
        cute.compile(*args)
    return texts[-1]


if __name__ == "__main__":
    for name in sys.argv[1:] or KERNELS:
        print(f"// ---- {name}\n{traced_ir(KERNELS[name]())}")


def with_warning():
    """A loop that the compiler is asked to pipeline, and cannot."""

    @cute.kernel
    def kernel(out: cute.Tensor):
        count, _, _ = cute.arch.thread_idx()
        for index in cutlass.range(count, prefetch_stages=2):
            out[index] = out[index] + 1

    @cute.jit
    def launch(out: cute.Tensor):
        kernel(out).launch(grid=(1, 1, 1), block=(32, 1, 1))

    return launch, vector(Int32)
