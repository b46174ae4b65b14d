import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

WITH_SERVICES = ("end_to_end", "faults", "runtimes", "workflows")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """There is one Docker engine and one Slurm node, so with --numprocesses their users take turns in one worker."""
    for item in items:
        if item.path.parent.name in WITH_SERVICES:
            item.add_marker(pytest.mark.xdist_group("services"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache. PINMATRIX_TEST_CACHE keeps downloads between test runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PINMATRIX_CACHE", os.environ.get("PINMATRIX_TEST_CACHE") or str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PINMATRIX_OFFLINE", raising=False)
        yield
