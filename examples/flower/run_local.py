"""Solve with a SuperLink and five SuperNodes on this host, one of which has corrupt data."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np

import fastlrmr as lr

HOST = "127.0.0.1"
SITE_COUNT = 5
CORRUPT_SITE = 3
STARTUP_TIMEOUT = 120  # seconds


def create_shards():
    problem = lr.make_problem(n=20, q=100, rank=2, m=100, noise=0.05, seed=0)
    rows = [slice(site, None, SITE_COUNT) for site in range(SITE_COUNT)]
    shards = [(problem.A[:, own], problem.Y[own].copy()) for own in rows]
    shards[CORRUPT_SITE][1][:] *= -1
    return problem, shards


def find_free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def wait_for_port(port):
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.5)
    raise TimeoutError(f"nothing listens on {HOST}:{port} after {STARTUP_TIMEOUT} s")


def kill_process_group(process):
    """Flower's helper processes are outside the group, and exit once their parent has."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class LocalFederation:
    """Flower's processes, with their files and logs in one directory. `close` ends them all."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.sites = []
        self._stack = ExitStack()
        self._environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            # Flower would otherwise contact outside hosts.
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        }

    def _start_process(self, name, *command, has_log=True):
        home = self.directory / name
        home.mkdir(exist_ok=True)
        log = self._stack.enter_context((home / "log").open("w")) if has_log else None
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.directory,
            env=self._environment | {"FLWR_HOME": str(home)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        self._stack.callback(kill_process_group, process)
        return process

    def start(self, shards):
        port = find_free_port()
        common = "--insecure", "--host", HOST, "--port"
        self._start_process("superlink", "flower-superlink", *common, port)
        wait_for_port(port)
        (self.directory / "client").mkdir()
        (self.directory / "client/config.toml").write_text(
            f'[superlink.local-sites]\naddress = "{HOST}:{port}"\ninsecure = true\n'
        )
        for site, (A, Y) in enumerate(shards):
            np.savez(path := self.directory / f"shard{site}.npz", A=A, Y=Y)
            config = f'partition-id={site} shard="{path}"'
            command = "flower-supernode", "--superlink", f"{HOST}:{port}", "--node-config", config
            self.sites.append(
                self._start_process(f"site{site}", *command, *common, find_free_port())
            )

    def start_run(self, run_config=""):
        """Return the `flwr run` process, which prints the server's log until the run ends."""
        config = f'output-path="{self.directory / "result.npz"}" {run_config}'
        command = "flwr", "run", Path(__file__).resolve().parent, "local-sites", "--stream"
        return self._start_process("client", *command, "--run-config", config, has_log=False)

    def close(self):
        self._stack.close()


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    problem, shards = create_shards()
    with tempfile.TemporaryDirectory() as directory, closing(LocalFederation(directory)) as local:
        local.start(shards)
        local.start_run().wait()
        with np.load(local.directory / "result.npz") as result:
            error = problem.error(result["U"] @ result["B"])
            print(f"{result['status']}: error {error:.3f}, suspects {result['suspects']}")


if __name__ == "__main__":
    main()
