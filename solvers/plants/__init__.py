"""The built-in plants. Each file defines one `Plant`, which takes its name from the file."""
