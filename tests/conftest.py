import os
import sys

import pytest

# Container images often turn bytecode off. Each process that a test starts would then compile its libraries anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture
def journal(tmp_path_factory):
    from colour_pipeline import Journal

    return Journal(tmp_path_factory.mktemp("journal") / "calls")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
