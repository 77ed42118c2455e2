"""The header of a checkpoint in each version of the format, and why one may not fit a study."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._fingerprint import Fingerprints
from ._grid import list_setting_names, make_label
from ._records import Measures, Outcome
from ._settings import Cell

_FORMAT = "fastlrmr.simulation"
VERSION = 3
COLUMNS = {
    1: ["cell", "trial", *Outcome._fields[: Outcome._fields.index("failure") + 1]],
    2: [
        "cell",
        "trial",
        *Outcome._fields[: Outcome._fields.index("generator") + 1],
        "metrics",
        "trace",
    ],
    3: ["cell", "trial", *Outcome._fields, "metrics", "trace"],
}

Header = dict[str, Any]


class Study(NamedTuple):
    """What fixes the rows of a table. The number of trials is left out, so that it can grow."""

    cells: Sequence[Cell]
    seed: int
    measures: Measures


def line_of(value: object) -> bytes:
    return json.dumps(value, sort_keys=isinstance(value, dict)).encode() + b"\n"


def _build_header(version: int, study: Study, **identity: Any) -> Header:
    common = {"format": _FORMAT, "version": version, "seed": study.seed}
    return common | {"columns": COLUMNS[version]} | identity


def build_v1_header(study: Study) -> Header:
    """Return what version 1 wrote, which knew a function or an object only by its label."""
    cells = [
        [cell.labels, {name: make_label(value) for name, value in cell.values.items()}]
        for cell in study.cells
    ]
    text = json.dumps(cells, sort_keys=True) + "\n"
    return _build_header(1, study, grid=hashlib.sha256(text.encode()).hexdigest())


def known_only_by_name(study: Study) -> list[str]:
    """Return the settings that could have changed without `build_v1_header` showing it."""
    settings = [item for cell in study.cells for item in cell.values.items()]
    return sorted({name for name, value in settings if " at 0x" in repr(value)})


def _collect_identity(study: Study) -> dict[str, Any]:
    """Return the metrics, and each setting's labels and values with the cells that have them."""
    metrics = study.measures.metrics
    trace = study.measures.trace
    parts = {"metrics": sorted(metrics.items()), "trace": trace and sorted(trace.items())}
    return parts | {
        f"setting {name}": [
            (index, cell.labels[name], cell.values[name])
            for index, cell in enumerate(study.cells)
            if name in cell.values
        ]
        for name in list_setting_names(study.cells)
    }


def build_headers(study: Study) -> tuple[dict[int, Header], dict[str, str]]:
    """Return each version's header, and the type of an unreadable part of each setting with one."""
    digests = {}
    opaque = {}
    for name, part in _collect_identity(study).items():
        fingerprint = Fingerprints()
        digests[name] = fingerprint([part])
        if fingerprint.opaque:
            opaque[name] = fingerprint.opaque[0]
    headers = {version: _build_header(version, study, digests=digests) for version in (2, 3)}
    return {1: build_v1_header(study)} | headers, opaque


def mismatch(found: Any, expected: Header) -> str:
    """Describe how a header differs from the expected one."""
    if not isinstance(found, dict) or found.get("format") != _FORMAT:
        return "is not a checkpoint"
    if (version := found.get("version")) not in tuple(COLUMNS):
        return f"has format version {version!r}, and only 1 to {VERSION} can be read"
    message = "is the checkpoint of a different grid or seed"
    changed = _find_changed_digests(found.get("digests"), expected["digests"])
    changed += ["seed"] * (found.get("seed") != expected["seed"])
    return f"{message} (changed: {', '.join(changed)})" if changed else message


def _find_changed_digests(saved: Any, digests: dict[str, str]) -> list[str]:
    if not isinstance(saved, dict):  # version 1 had one digest for the whole grid
        return []
    return [name for name in digests | saved if digests.get(name) != saved.get(name)]
