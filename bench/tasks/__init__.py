"""The jobs that users ask for. A task turns a batch of numbers into rows, and is the only judge of methods."""
