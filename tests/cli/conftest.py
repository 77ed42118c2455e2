"""Each test runs the command in a directory of its own, which holds a problem as in.npz."""

import numpy as np
import pytest
from cli_files import P

from fastlrmr._cli import main


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", A=P.A, Y=P.Y)
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(command):
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
