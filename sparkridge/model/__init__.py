"""A fitted model: how it predicts, and how it is stored."""

from sparkridge.model.linear import Model, load

__all__ = ["Model", "load"]
