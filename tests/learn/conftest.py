import pytest

from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.workers import Workers


@pytest.fixture
def builder():
    with open_pool(Workers()) as pool:
        yield Builder(pool, 5)
