"""River's base class for classifiers, which its metrics and pipelines test for, if it is there."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING or find_spec("river") is None:

    class RiverClassifier:
        """Takes the place of River's class."""

else:
    from river.base import Classifier as RiverClassifier

__all__ = ["RiverClassifier"]
