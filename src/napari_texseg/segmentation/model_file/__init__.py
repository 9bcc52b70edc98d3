"""The model file: its schema, its archive and its migrations. See docs/model-format.md."""

MODEL_SUFFIX = ".texseg"
