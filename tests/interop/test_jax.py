"""JAX, whose streams are its own affair."""

import numpy as np
import probe
import pytest
from frameworks import Jax, need, settled, to_host


@pytest.fixture
def jax(stream):
    Jax()
    return need("jax")


def test_slow_producer(jax, stream):
    @jax.jit
    def slowly_add_100(x):
        identity = jax.numpy.eye(len(x), dtype=x.dtype)
        for _ in range(100):
            x = jax.numpy.matmul(x, identity, precision="highest") + 1
        return x

    zeros = jax.numpy.zeros((4096, 4096), np.float32)
    earlier = slowly_add_100(zeros + 1).block_until_ready()
    result = probe.empty_like(probe.take(earlier), stream)
    probe.copy(result, probe.take(slowly_add_100(zeros), stream), stream)
    assert (to_host(result) == 100).all()


def test_we_are_the_slow_producer(jax, stream):
    source = probe.take(jax.numpy.full(1024, 7.0))
    tensor = probe.empty_like(source, stream)
    probe.copy(tensor, probe.take(jax.numpy.zeros(1024), stream), stream)
    jax.numpy.from_dlpack(tensor).sum().block_until_ready()  # compiles
    stream.stall()
    probe.copy(tensor, source, stream)
    assert jax.numpy.from_dlpack(tensor).sum() == 7 * 1024


def test_its_memory_is_given_back(jax):
    def in_use():
        settled()
        return jax.devices()[0].memory_stats()["bytes_in_use"]

    before = in_use()
    tensor = probe.take(jax.device_put(np.zeros(1 << 20, np.uint8)).block_until_ready())
    assert in_use() >= before + (1 << 20)
    del tensor
    assert in_use() == before
