"""One module per section of the report. Each has a `run(options)` that measures and prints."""
