"""Other tools, each at its best set-up, for the experiments to time beside ours."""
