import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ECAM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def samples():
    """The folder of real radiographs."""
    if not os.environ.get("ECAM_SAMPLES"):
        pytest.skip("ECAM_SAMPLES does not name a folder of real radiographs")
    return Path(os.environ["ECAM_SAMPLES"]).resolve()
