"""Linear and generalized linear models on Spark, or on this machine's cores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkridge.errors import ConvergenceWarning, SparkRidgeError, UnseenLevelWarning

if TYPE_CHECKING:
    from sparkridge.model import Model, load
    from sparkridge.training.fitting import fit

__version__ = "0.2.0.dev0"
__all__ = ["ConvergenceWarning", "Model", "SparkRidgeError", "UnseenLevelWarning", "fit", "load"]

_HOMES = {"fit": "sparkridge.training.fitting", "load": "sparkridge.model", "Model": "sparkridge.model"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that --help and Spark's workers load only what they need."""
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkridge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
