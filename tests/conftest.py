import gc
import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# A forked child lacks the threads of an earlier test's envpool, so it must not be the one to collect that pool.
os.register_at_fork(before=gc.collect)


def pytest_collection_finish():
    gc.freeze()  # Or each collection, such as the one before a fork, searches all that was imported.


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def seeded_and_single_threaded(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    torch.manual_seed(0)
