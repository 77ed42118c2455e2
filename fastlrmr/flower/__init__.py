"""Run the solver across sites, with one Flower SuperNode for each node."""

from .._base.extras import require

require("flwr", "flower", "fastlrmr.flower, on Python 3.11 or later,")

from ._client import create_client_app  # noqa: E402
from ._server import create_server_app  # noqa: E402

__all__ = ["create_client_app", "create_server_app"]
