import importlib.util
import logging
import os

import pytest


def pytest_pycollect_makemodule():
    if importlib.util.find_spec("torch") is None and "CI" not in os.environ:
        pytest.skip("needs the torch extra")


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch):
    import torch

    # pytest would give this logger a handler, and torch would then print every graph for it.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
    torch.compiler.reset()
    torch.manual_seed(0)
