"""From bytes to records: files and messages in, the tables of `monitors.records` out."""

from detmon.jobs.read.files import File, NotWholeError, list_files
from detmon.jobs.read.mapping import Parsed
from detmon.jobs.read.messages import parse_table, parse_values, score_of_reply
from detmon.jobs.read.pieces import Piece, list_pieces, pieces_from, pieces_of
from detmon.jobs.read.reader import read_piece

__all__ = [
    "File",
    "NotWholeError",
    "Parsed",
    "Piece",
    "list_files",
    "list_pieces",
    "parse_table",
    "parse_values",
    "pieces_from",
    "pieces_of",
    "read_piece",
    "score_of_reply",
]
