import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build():
    """The CMake build folder that `make hosts` has made."""
    if "LOWBIT_BUILD" not in os.environ:
        pytest.skip("LOWBIT_BUILD does not name a build folder")
    return Path(os.environ["LOWBIT_BUILD"]).resolve()
