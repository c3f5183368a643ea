"""Several views of one image."""

from collections.abc import Callable, Sequence
from textwrap import indent
from typing import Any

from feedhorn.datasets.albumentations_calls import call_transform
from feedhorn.transforms.composing import Steps

Pipeline = Callable | Sequence[Callable]


class MultiView:
    """Turn one image into a list of views, each with its own random draws.

    Args:
        transforms: One callable, or a list of pipelines. A pipeline is a callable or a list of steps, so
            `[crop, flip]` is two pipelines and `[[crop, flip]]` is one.
        num_views: How many views each pipeline makes: one count for all of them, or one count each.

    Example::

        MultiView([[RandomResizedCrop(224), ToTensor()], [RandomResizedCrop(96), ToTensor()]], num_views=[2, 6])

    The loader decodes the image once and fuses whatever `views` lists. A subclass keeps that speed by overriding
    `views`, not `__call__`; it then has no need of this `__init__`.
    """

    container: Callable[[list], Sequence] = list

    def __init__(self, transforms: Callable | Sequence[Pipeline], num_views: int | Sequence[int] = 1) -> None:
        pipelines = transforms if isinstance(transforms, Sequence) else [transforms]
        counts = list(num_views) if isinstance(num_views, Sequence) else [num_views] * len(pipelines)
        if not pipelines:
            raise ValueError(f"transforms must hold at least one pipeline; got {transforms!r}.")
        if len(counts) != len(pipelines):
            raise ValueError(
                f"num_views must be an int or one count for each of the {len(pipelines)} pipelines; got {num_views!r}."
                " To run several steps as one pipeline, put them in a list of their own."
            )
        if not all(isinstance(count, int) and count >= 0 for count in counts) or not any(counts):
            raise ValueError(f"num_views must be whole, not negative, and give at least one view; got {num_views!r}.")
        self.transforms = [_as_callable(pipeline) for pipeline in pipelines]
        self.num_views = counts

    @property
    def views(self) -> list[Callable]:
        """The pipeline of each output, in order."""
        return [view for view, count in zip(self.transforms, self.num_views, strict=True) for _ in range(count)]

    def __call__(self, image: Any) -> Sequence:
        return self.container([call_transform(view, image) for view in self.views])

    def __repr__(self) -> str:
        views = "\n".join(map(repr, self.views))
        return f"{type(self).__name__}(\n{indent(views, '    ')}\n)"


def _as_callable(pipeline: Any) -> Callable:
    is_list = isinstance(pipeline, list | tuple)
    for step in pipeline if is_list else [pipeline]:
        if isinstance(step, type) or not callable(step):
            raise TypeError(f"Each step must be a transform, such as ToTensor() with its brackets; got {step!r}.")
    return Steps(list(pipeline)) if is_list else pipeline
