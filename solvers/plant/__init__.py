"""What a plant is: its statement, its structural parts, and how one is found by name or file."""
