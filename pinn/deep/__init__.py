"""Deep networks whose weights are all trained: by Adam, as in the paper, or by damped Gauss–Newton."""
