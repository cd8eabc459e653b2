"""The verdict on a loop: `ok` means that it is drawn to the optimum, and stays near it."""
