"""Drawn data and a small model, for `feedhorn demo`, the notebooks and the docs."""

from feedhorn.demo.model import Classifier, quieten_lightning, small_cnn
from feedhorn.demo.shapes import draw_shapes

__all__ = ["Classifier", "draw_shapes", "quieten_lightning", "small_cnn"]
