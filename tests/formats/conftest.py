import shutil

import pytest
from support.format_samples import SAMPLES


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """A copy, which is also the working folder and the cache."""
    folder = shutil.copytree(SAMPLES, tmp_path / "samples")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PINMATRIX_CACHE", str(folder))
    monkeypatch.setenv("PINMATRIX_OFFLINE", "1")
    return folder
