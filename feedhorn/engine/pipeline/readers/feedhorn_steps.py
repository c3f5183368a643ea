"""feedhorn's own transforms."""

from feedhorn.engine.pipeline.readers.meaning import Meaning, Role
from feedhorn.engine.pipeline.readers.registry import understands

understands(
    Meaning(Role.VIEWS, parts=lambda step: step.views, container=lambda step: step.container, subclasses=True),
    "feedhorn.transforms.MultiView",
)
