"""General-purpose integrators on forward problems."""
