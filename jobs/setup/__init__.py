"""Getting started: drafting a config from files, and checking one against them."""
