"""From samples, or from stacked views, to the batch that the user asked for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.shared_batches import Mailbox


def stack_samples(samples: Sequence[Any], name: Callable[[int], str], mailbox: Mailbox | None = None) -> Any:
    """`default_collate`, with errors that say which image is at fault. `name` takes a place in `samples`."""
    firsts = [sample[0] if isinstance(sample, tuple | list) else sample for sample in samples]
    if isinstance(firsts[0], Image.Image):
        raise TypeError("The transforms end in a PIL image, which cannot be batched: end them with ToTensor().")
    for place, image in enumerate(firsts):
        if isinstance(image, Tensor) and image.shape != firsts[0].shape:
            raise ValueError(
                f"The images of a batch must have one shape, but {name(0)} gives {tuple(firsts[0].shape)} and "
                f"{name(place)} gives {tuple(image.shape)}. Add a Resize and a crop, or pass a collate_fn."
            )
    own: dict[Any, Any] = {Tensor: lambda tensors, **_: mailbox.stack(tensors)} if mailbox else {}
    return collate(list(samples), collate_fn_map={**default_collate_fn_map, **own})


def as_dict(batch: Any, indices: Ints | None) -> dict[str, Any]:
    """Repack `[images, labels]`. `indices` are the samples' places in their split, which a stream does not have."""
    parts = [batch] if isinstance(batch, Tensor) else batch
    if not isinstance(parts, tuple | list) or len(parts) > 2:
        raise TypeError(
            f'batch_format="dict" needs batches of [images] or [images, labels], got {type(batch).__name__}.'
        )
    views = list(parts[0]) if isinstance(parts[0], tuple | list) else [parts[0]]
    samples = {"label": parts[1] if len(parts) == 2 else torch.full((len(views[0]),), -1)}
    if indices is not None:
        samples["index"] = torch.tensor(indices)
    return {"inputs": views, "data_samples": samples}
