"""Fixtures that skip, with the reason, where a GPU or a framework is missing."""

import collections
import os

import probe
import pytest
from frameworks import FRAMEWORKS, need, need_gpu

# JAX would otherwise take most of the GPU's memory from the other frameworks.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def stream():
    need_gpu()
    yield probe.stream()
    probe.settle()


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return FRAMEWORKS[request.param]()


@pytest.fixture
def torch(stream):
    return FRAMEWORKS["torch"]().module


@pytest.fixture
def cupy(stream):
    return FRAMEWORKS["cupy"]().module


@pytest.fixture
def cuda_core(stream):
    module = need("cuda.core")
    need("cuda.core.utils")
    module.Device().set_current()
    return module


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where pytest would give one for each test."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = collections.Counter(report.longrepr[2] for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:4} {reason}")
