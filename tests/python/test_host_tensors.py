"""Tensors in host memory on a GPU, which cross the bus in pieces and on streams of their own."""

from concurrent.futures import ThreadPoolExecutor

import brazen
import numpy as np
import pytest
import torch

pytestmark = pytest.mark.gpu
COUNT = 1_700_003  # several pieces, and a ragged last one
GRAPH = f"""brazen-graph 1
x = input f32[{COUNT}]
twice = Add(x, x)
negative = Neg(x)
output twice
output negative
"""


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "m.txt").write_text(GRAPH)
    return brazen.build(tmp_path / "m.txt", device="cuda", precision="fp32")


def test_pageable_and_page_locked_memory_in_any_mix(engine):
    for locked in ((), (0,), (1,), (0, 1, 2), ()):
        x, *results = (torch.randn(COUNT, pin_memory=i in locked).numpy() for i in range(3))
        engine(x, out=results)
        assert (results[0] == 2 * x).all() and (results[1] == -x).all()


def test_threads_keep_their_tensors_apart(engine):
    def is_right(seed):
        x = np.random.default_rng(seed).random(COUNT, np.float32)
        twice, negative = engine(x)
        return (twice == 2 * x).all() and (negative == -x).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(32)))


def test_host_tensors_do_not_wait_for_the_default_stream(engine):
    x = np.ones(COUNT, np.float32)
    engine(x)
    torch.cuda._sleep(2_000_000_000)
    engine(x)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
