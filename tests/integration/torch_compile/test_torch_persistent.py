"""PyTorch's models, tensors and settings under the persistent cache."""

import torch
from support import compiles_of, counts

from ircache import persistent_cache_ir


def test_the_example_compiles_once_for_each_weight(tmp_path):
    assert compiles_of("torch", tmp_path, ("= 0.5", "= 0.25")) == [True, False, True]


def test_a_tensor_counts_by_its_type_strides_device_and_bytes():
    cached, square = persistent_cache_ir(lambda tensor: 1), torch.ones(2, 2)
    tensors = square, square.T, square * 2, square.bfloat16(), square.to("meta")
    for tensor in (*tensors, *(each.clone() for each in tensors)):
        cached(tensor)
    assert counts(cached) == (5, 5, 0)


def test_the_default_dtype_counts():
    cached = persistent_cache_ir(lambda: str(torch.ones(1).dtype))
    for dtype in (torch.float64, torch.float32) * 2:
        torch.set_default_dtype(dtype)
        assert cached() == str(dtype)
    assert counts(cached) == (2, 2, 0)
