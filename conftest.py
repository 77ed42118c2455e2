"""Set up Flower, for the tests and for the package's doctests."""

import atexit
import os
import tempfile
from importlib.util import find_spec

# Flower would otherwise contact outside hosts, and write to the home directory.
FLOWER_HOME = tempfile.TemporaryDirectory()
atexit.register(FLOWER_HOME.cleanup)
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    FLWR_HOME=FLOWER_HOME.name,
)

if find_spec("flwr") is None:  # as on Python 3.10
    collect_ignore = ["fastlrmr/flower", "tests/memory_grid.py", "tests/federation/test_flower.py"]
