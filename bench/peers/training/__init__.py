"""PINN libraries on the planning problem of a plant, each in a process of its own."""
