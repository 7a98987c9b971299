"""Optimizers and their driver. They see points, costs and gradients, and know nothing of data."""
