"""Finite differences for every plant. They share no discretisation with the spectral code, so each checks the other."""
