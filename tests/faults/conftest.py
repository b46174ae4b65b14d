import uuid

import pytest
from support.local_index import LocalIndex
from support.loopback_registry import forget
from support.stand_in_host import fill_index, make_project

TOKEN = "s3cret-t0ken-of-the-index"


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
def label(anywhere):
    """For a FlashInfer whose images are no other test's."""
    label = f"x{uuid.uuid4().hex[:8]}"
    yield label
    if anywhere.runtime == "docker":
        forget(f"pinmatrix:fi{label}-")
