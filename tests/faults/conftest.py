import os
import uuid

import pytest
from support.fault_probes import TOKEN, Gate, new_flashinfer
from support.local_index import LocalIndex
from support.loopback_registry import forget
from support.stand_in_host import fill_index, make_project


@pytest.fixture
def index(monkeypatch):
    with LocalIndex(token=TOKEN) as index:
        fill_index(index)
        index.use(monkeypatch)
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        yield index


@pytest.fixture(params=["venv", "docker"])
def anywhere(request, index, tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch, request.param)


@pytest.fixture
def project(index, tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch, "venv")


@pytest.fixture
def in_docker(index, tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch, "docker")


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "cache")


@pytest.fixture
def fresh(index):
    """Axes with a FlashInfer that has to be downloaded, and whose images are no other test's."""
    new_flashinfer(index)
    label = f"x{uuid.uuid4().hex[:8]}"
    yield f'flashinfer = [{{ label = "{label}", release = "0.6.13" }}]\narch = ["hopper"]'
    if os.environ.get("PINMATRIX_RUNTIME") == "docker":
        forget(f"pinmatrix:fi{label}-")
