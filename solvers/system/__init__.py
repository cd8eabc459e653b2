"""The normal form into which every plant is rewritten, its scales, and its discretisation in x."""
