"""Motion planning: the input S(t) that arrives at the plant's output as r + a sin ωt."""
