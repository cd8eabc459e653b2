"""PINN libraries on the planning problem of diffusion, each in a process of its own."""
