"""Forward solves: an input and an initial state in, Θ(t) and an estimate of its error out."""
