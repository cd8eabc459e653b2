"""The periodic problem of any plant, solved on windows in x. Ground truth and the network differ only in the basis."""
