"""Fit a model: options, held-out rows, solvers and the choice of lambda."""
