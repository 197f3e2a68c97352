import importlib
import os

import pytest

from tests.support import fake_cupy


@pytest.fixture
def cupy(monkeypatch):
    return fake_cupy.install(monkeypatch)


@pytest.fixture
def torch():
    return importlib.import_module("torch") if os.environ.get("CI") else pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "emulator"])
def host(request):
    """Each device that needs no GPU."""
    return request.param
