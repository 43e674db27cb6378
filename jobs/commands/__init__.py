"""One module per command. Each imports what is heavy only when it runs, so `--help` is quick."""
