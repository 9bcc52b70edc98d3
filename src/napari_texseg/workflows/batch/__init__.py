"""Batch runs: fit one model to many files, and write their labels to an output directory.

`run` coordinates a run. `manifest` tracks the output directory, whose stored format is defined by
`records` and `stored_keys`. `migrations` is the only module that knows earlier formats.
"""
