"""The experiments of `pytest --benchmark`. Each file defines `EXPERIMENT`, which takes its name from the file."""
