import pytest
from support.reading import config_of, gather, put
from support.runs import run_rows

from detmon.jobs.read import ahead, lines, pieces, read_piece
from detmon.jobs.read.ahead import ReadAhead, begun
from detmon.monitors.errors import InputError


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Three files, each a piece of several batches."""
    monkeypatch.setattr(pieces, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 200)
    for part in range(3):
        rows = "".join(f"{part}-{number},0.{number}\n" for number in range(100))
        put(tmp_path / "scores" / f"{part}.csv", f"id,score\n{rows}bad,word\n")
    return config_of(tmp_path)


def read_all(config, listed, heads):
    batches = (read_piece(config, piece, begun=head) for piece, head in zip(listed, heads, strict=True))
    return gather(batch for of_piece in batches for batch in of_piece)


@pytest.mark.parametrize(("room", "count"), [(1, 1), (2500, 2), (10**9, 3)])
def test_records_are_the_same_wherever_reading_ahead_stops(config, monkeypatch, room, count):
    monkeypatch.setattr(ahead, "MOST_BYTES", room)
    with ReadAhead(config) as reader:
        listed = reader.pieces()
        reader._thread.join()
        heads = [begun(reader.token, piece) for piece in listed]
        assert begun(reader.token, listed[0]) is None, "a second asker must read for itself"
    assert sum(head is not None for head in heads) == count
    assert read_all(config, listed, heads) == read_all(config, listed, [None] * 3)


def test_a_fault_is_left_for_the_pipeline_to_report(tmp_path):
    put(tmp_path / "scores", b"PAR1\x15 cut short")
    config = config_of(tmp_path)
    with ReadAhead(config) as reader:
        (piece,) = reader.pieces()
        reader._thread.join()
        with pytest.raises(InputError, match="cut short"):
            list(read_piece(config, piece, begun=begun(reader.token, piece)))


def test_a_missing_file_is_reported_to_whoever_asks_for_the_pieces(tmp_path):
    with ReadAhead(config_of(tmp_path)) as reader, pytest.raises(InputError, match="no such file"):
        reader.pieces()


def test_a_reference_in_the_same_file_reads_its_own_columns(tmp_path, monkeypatch):
    asked = []
    hand_over = ReadAhead.hand_over
    monkeypatch.setattr(ReadAhead, "hand_over", lambda *each: asked.append(each) or hand_over(*each))
    rows = [{"id": n, "score": n / 40, "split": "test" if n < 30 else "live"} for n in range(40)]
    reference = {"scores": {"path": "scores.csv", "where": {"split": "test"}}}
    result = run_rows(tmp_path, rows, windows={"sizes": ["all"]}, reference=reference)
    assert result.row()["flag_rate_shift"] == pytest.approx(19 / 40 - 9 / 30)
    assert len(asked) == 1
