"""The checkpoint's file survives a kill at any byte."""

import numpy as np
import pytest

from fastlrmr._federation.journal import open_journal

RECORDS = [[1.0, -2.5], [np.inf], [3.0, 4.0, 5.0]]


def read_records(journal):
    records = []
    while (record := journal.read_record()) is not None:
        records.append(record.tolist())
    return records


@pytest.fixture
def path(tmp_path):
    with open_journal(tmp_path / "journal") as journal:
        for record in RECORDS:
            journal.append_record(np.array(record))
    return tmp_path / "journal"


def test_a_truncated_file_keeps_its_whole_records(path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    content, counts = path.read_bytes(), []
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        with open_journal(path) as journal:
            counts.append(len(read_records(journal)))
            for record in RECORDS[counts[-1] :]:
                journal.append_record(np.array(record))
        assert path.read_bytes() == content
    assert np.bincount(counts).tolist()[1:] == [12 + 8, 12 + 24, 1]


@pytest.mark.parametrize("tail", [b"\xff" * 8, bytes(100)])
def test_a_corrupt_last_record_is_dropped(path, tail):
    path.write_bytes(path.read_bytes()[:-8] + tail)
    with open_journal(path) as journal:
        assert read_records(journal) == RECORDS[:2]


def test_the_last_record_can_be_discarded(path):
    with open_journal(path) as journal:
        read_records(journal)
        journal.discard_last_record()
    with open_journal(path) as journal:
        assert read_records(journal) == RECORDS[:2]


@pytest.mark.parametrize("content", [b"PK", b"fastlrmr solve checkpoint, format 2\n"])
def test_another_file_is_refused_and_kept(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not a solve checkpoint of format 1"), open_journal(path):
        pass
    assert path.read_bytes() == content


def test_two_servers_cannot_share_a_file(path):
    with open_journal(path), pytest.raises(RuntimeError, match="another run"), open_journal(path):
        pass
