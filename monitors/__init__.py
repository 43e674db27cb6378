"""The config model and the mathematics: plain functions, with no Beam, no I/O and no clock."""
