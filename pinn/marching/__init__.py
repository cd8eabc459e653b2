"""The marching network: frozen sine features in x, harmonics in t, fitted window by window by Gauss–Newton."""
