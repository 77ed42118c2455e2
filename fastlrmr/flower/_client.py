"""A site. Flower starts a new process for each message, so each one loads the shard again."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from .._base.threads import serial_blas
from .._base.validation import check_count, check_flag
from .._cli.writing import check_output, write_result
from .._data.observations import load_observations
from .._federation.disclosure import OPT_IN_KEY, ShortBlocksError
from .._federation.roster import compute_label_digests
from .._federation.rows import adopt_rows, decode_rows, encode_own_rows
from .._federation.worker import EntryWorker, LoadedEntries, Worker
from .._pipeline.axes import restore_lines
from .._protocol.layout import Layout
from .._protocol.serialization import (
    decode_record,
    decode_request,
    describe_error,
    encode_error_text,
)
from .._protocol.transform import Units
from .._result import Result
from .._solver.options import Options
from ._wire import LOGGER, Fields, Setup, decode_content, encode_content


class _Site:
    """The work for one message. Each `handle_*` method is one of the server's calls."""

    def __init__(
        self, fields: Fields, data: Any, config: dict[str, Any], n_threads: int | None
    ) -> None:
        self._fields = fields
        self._config = config
        self._setup = setup = decode_record(fields["setup"], Setup)
        options = Options(tol=setup.tol, seed=setup.seed, magnitudes=setup.magnitudes)
        if setup.task == "complete":
            observations = load_observations(data, setup.table_keys)
            self._own_rows = encode_own_rows(observations.axes)
            rows = decode_rows(fields["rows"]) or decode_rows(self._own_rows)
            assert rows is not None
            self._axes = rows.replace_in(observations.axes)
            matrix = None if setup.table_keys else data
            self._shard: tuple[Any, ...] = LoadedEntries(
                matrix, adopt_rows(observations, rows), len(self._axes.column_labels)
            )
            self._worker: Worker = EntryWorker(self._shard, "columns", options, n_threads)
        elif isinstance(data, tuple | list) and len(data) == 2:
            check_flag(OPT_IN_KEY, reveals := config.get(OPT_IN_KEY, False))
            self._shard = tuple(data)
            self._worker = Worker(
                self._shard, setup.split, options, n_threads, reveals_short_blocks=reveals
            )
        else:
            raise ValueError(f"load_shard must return (A, Y); got a {type(data).__name__}")
        if "layout" in fields:
            layout = decode_record(fields["layout"], Layout)
            self._worker.join_federation(layout, int(fields["index"][0]))

    def _get_output_path(self, index: int) -> Path:
        return Path(str(self._config["output-path"]).replace("{node}", str(index)))

    def handle_rows(self) -> Fields:
        return {"rows": self._own_rows}

    def handle_join(self) -> Fields:
        if self._setup.split == "columns":
            check_output(self._get_output_path(self._config.get("partition-id", 0)))
        labels = self._worker.get_shared_labels(self._shard, self._setup.split).values()
        return {
            "handshake": self._worker.create_handshake(),
            "labels": compute_label_digests(labels),
            **self.handle_request(),
        }

    def handle_request(self) -> Fields:
        units = decode_record(self._fields["units"], Units)
        return {"reply": self._worker.compute_reply(decode_request(self._fields["request"]), units)}

    def handle_result(self) -> Fields:
        if "request" in self._fields:
            self.handle_request()
        result = self._worker.finalize_result(decode_record(self._fields["result"], Result))
        if self._setup.task == "complete":
            result = restore_lines(result, self._axes)
        write_result(self._get_output_path(int(self._fields["index"][0])), result)
        return {}


def create_client_app(
    load_shard: Callable[[Context], Any],
    *,
    output_path: str | os.PathLike[str] = "result-{node}.npz",
    n_threads: int | None = None,
) -> ClientApp:
    """Return the Flower app of a site.

    A site's `--node-config` may set `partition-id`, its index in `suspects`; `output-path`; and
    `reveal-short-blocks=true`, which lets it send factors that are as revealing as its rows.

    Parameters
    ----------
    load_shard : callable
        Gets the Flower `Context`, and returns the site's (A, Y) as `fastlrmr.mpi.recover` takes
        them, or its columns of M for a completion. It is called for every message, and must
        return the same data each time.
    output_path : str or path
        Under a column split, the .npz or .mat file to which the site writes the result with its
        own B. `{node}` stands for the site's index.
    n_threads : int, optional
        The most threads to use; by default, Numba's setting.

    Returns
    -------
    flwr.clientapp.ClientApp

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> def load_shard(context):
    ...     with np.load(context.node_config["shard"]) as file:
    ...         return file["A"], file["Y"]
    >>> app = lr.flower.create_client_app(load_shard)
    """
    if not callable(load_shard):
        raise ValueError(f"load_shard must be a function of the context; got {load_shard!r}")
    if n_threads is not None:
        check_count("n_threads", n_threads, 1)

    def handle_message(action: str, message: Message, context: Context) -> Message:
        config = {"output-path": output_path, **context.node_config}
        data = None
        try:
            data = load_shard(context)
            with serial_blas():
                site = _Site(decode_content(message), data, config, n_threads)
                reply = getattr(site, f"handle_{action}")()
        except ShortBlocksError as error:
            reply = {"declined": np.empty(0), "error": encode_error_text(str(error))}
        except Exception as error:
            LOGGER.exception("this site failed")
            # The text of an error in the user's own code may quote the data.
            text = f"load_shard raised {type(error).__name__}; see the site's log"
            reply = {"error": encode_error_text(text if data is None else describe_error(error))}
        if type(index := config.get("partition-id")) is int:
            reply["index"] = np.array([index])
        return Message(encode_content(reply), reply_to=message)

    app = ClientApp()
    for action in ("rows", "join", "request", "result"):
        app.query(action)(partial(handle_message, action))
    return app
