"""What follows from a plant's linearisation: state space, DC gain, mean lag and stability."""
