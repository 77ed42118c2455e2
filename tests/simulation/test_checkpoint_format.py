"""Checkpoints that other tools have saved again, older formats, and the lock."""

import json
import math
from importlib.metadata import version

import pandas as pd
import pytest

import fastlrmr as lr

GRID = {"n": 20, "q": 20, "rank": 1, "m": 24, "nodes": [4, 99]}  # 99 fails, so its rows hold NaN


@pytest.fixture
def path(tmp_path):
    return tmp_path / "grid.jsonl"


def run_grid(path, trials=2):
    return lr.simulation.run(GRID, trials, checkpoint=path, trace=True)


def convert_numbers(text, **parsers):
    return "".join(json.dumps(json.loads(line, **parsers)) + "\n" for line in text.splitlines())


def parse_whole_float_as_int(text):
    return int(float(text)) if math.modf(float(text))[0] == 0 else float(text)


EDITS = {
    "leading blank lines": lambda text: "\n \r\n" + text,
    "BOM and a blank line": lambda text: "\ufeff\n" + text,
    "34.0 as 34": lambda text: convert_numbers(text, parse_float=parse_whole_float_as_int),
    "34 as 34.0": lambda text: convert_numbers(text, parse_int=float),
    "NaN as null": lambda text: text.replace("NaN", "null"),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_equivalent_file_restores_every_row(path, edit):
    expected = run_grid(path)
    edited = edit(path.read_text()).encode()
    assert edited != path.read_bytes()
    path.write_bytes(edited)
    table = run_grid(path)
    assert path.read_bytes() == edited
    for expand in (lambda rows: pd.DataFrame(rows).drop(columns="trace"), lr.simulation.by_round):
        pd.testing.assert_frame_equal(pd.DataFrame(expand(table)), pd.DataFrame(expand(expected)))


def test_an_invalid_value_is_named_with_its_line(path):
    run_grid(path)
    path.write_text("\n" + path.read_text().replace("true", '"yes"'))
    with pytest.raises(ValueError, match=r"line 3 of .* converged is 'yes'"):
        run_grid(path)


def test_rows_of_format_2_are_kept_and_have_no_known_version(path):
    expected = run_grid(path, 1)
    header, *rows = map(json.loads, path.read_text().splitlines())
    index = header["columns"].index("solver_version")
    for values in (header["columns"], *rows):
        del values[index]
    old_text = "".join(json.dumps(line) + "\n" for line in (header | {"version": 2}, *rows))
    path.write_text(old_text)
    for _ in range(2):
        table = run_grid(path)
        assert table["solver_version"].tolist() == ["unknown", version("fastlrmr")] * 2
        assert table["seconds"][0] == expected["seconds"][0]
    assert path.read_text().startswith(old_text)


def test_a_row_keeps_the_version_that_made_it(path, monkeypatch):
    run_grid(path, 1)
    monkeypatch.setattr("fastlrmr.simulation._trials._get_solver_version", lambda: "99")
    table = run_grid(path)
    assert table["solver_version"].tolist() == [version("fastlrmr"), "99"] * 2
    assert set(lr.simulation.by_round(table)["solver_version"]) == {version("fastlrmr"), "99"}


def test_a_second_process_cannot_use_a_checkpoint_until_the_first_ends(path, run_python):
    run_grid(path, 1)
    source = f"""
    import fastlrmr as lr
    try:
        lr.simulation.run({GRID}, 2, checkpoint={str(path)!r}, trace=True)
    except RuntimeError as error:
        print(error)
    """
    outputs = []
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(
            "fastlrmr.simulation._solvers.recover",
            lambda *_, **__: outputs.append(run_python(source)),
        )
        run_grid(path)
    assert len(outputs) == 2
    assert all("another run is using the checkpoint" in output for output in outputs)
    assert run_python(source) == ""
    assert len(path.read_text().splitlines()) == 5
