"""From samples to the batch that the user asked for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import default_convert
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.batch_mixing import mixer
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.shared_batches import Stacker
from feedhorn.text import printable

Namer = Callable[[int], str]


def _numbered(place: int) -> str:
    return f"sample {place}"


def make_batch(samples: Sequence[Any], options: Options, name: Namer = _numbered, indices: Ints | None = None) -> Any:
    """Collate and finish a batch. `name` takes a place in `samples`."""
    return finish_batch(collate_samples(samples, options, name), options, indices)


def collate_samples(samples: Any, options: Options, name: Namer = _numbered, stacker: Stacker | None = None) -> Any:
    """What torch's loader would make of these samples, with errors that say which one is at fault."""
    if not options.batched:
        return (options.collate_fn or default_convert)(samples[0])
    if options.collate_fn is not None:
        return options.collate_fn(samples)
    ways = dict(default_collate_fn_map)
    if stacker is not None:
        ways[Tensor] = lambda tensors, **_: stacker.stack(tensors)
        for numbers in (int, float, (np.bool_, np.number, np.object_)):
            if numbers in ways:
                ways[numbers] = partial(_posted, stacker, ways[numbers])
    try:
        return collate(samples, collate_fn_map=ways)
    except (RuntimeError, TypeError):
        _blame(samples, name)
        raise


def _posted(stacker: Stacker, make: Callable[..., Tensor], numbers: Sequence[Any], **keywords: Any) -> Tensor:
    return stacker.post(make(numbers, **keywords))


def _blame(samples: Sequence[Any], name: Namer) -> None:
    firsts = [sample[0] if isinstance(sample, tuple | list) and sample else sample for sample in samples]
    if isinstance(firsts[0], Image.Image):
        raise TypeError("The transforms end in a PIL image, which cannot be batched: end them with ToTensor().")
    if any(isinstance(image, Tensor) and image.is_meta for image in firsts):
        return  # Placeholders have no shape yet.
    for place, image in enumerate(firsts):
        if all(isinstance(one, Tensor | np.ndarray) for one in (image, firsts[0])) and image.shape != firsts[0].shape:
            raise unequal_shapes(name(0), firsts[0].shape, name(place), image.shape)


def unequal_shapes(first: str, first_shape: Sequence[int], other: str, other_shape: Sequence[int]) -> ValueError:
    return ValueError(
        f"The images of a batch must have one shape, but {printable(first)} gives {tuple(first_shape)} and "
        f"{printable(other)} gives {tuple(other_shape)}. Add a Resize and a crop, or pass a collate_fn."
    )


def finish_batch(batch: Any, options: Options, indices: Ints | None, transformed: bool = False) -> Any:
    """Apply `batch_transform` and `batch_format`. `indices` are the samples' places in their split, if known."""
    if options.batch_transform is not None and not transformed:
        # Only the default collation is sure to have made new tensors.
        transform = mixer(options.batch_transform, in_place=options.batched and options.collate_fn is None)
        batch = transform(*batch) if _needs_parts(transform) else transform(batch)
    return _as_dict(batch, indices) if options.batch_format == "dict" else batch


def _needs_parts(transform: Callable[..., Any]) -> bool:
    """Whether it has several positional parameters with no default, as `transform(images, labels)` does."""
    try:
        parameters = signature(transform.forward if isinstance(transform, nn.Module) else transform).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False
    return sum(one.kind <= one.POSITIONAL_OR_KEYWORD and one.default is one.empty for one in parameters.values()) > 1


def _as_dict(batch: Any, indices: Ints | None) -> dict[str, Any]:
    parts = [batch] if isinstance(batch, Tensor) else batch
    if not isinstance(parts, tuple | list) or len(parts) > 3 or not all(isinstance(x, Mapping) for x in parts[2:]):
        raise TypeError(
            'batch_format="dict" needs batches of [images], [images, labels] or [images, labels, {name: values}], '
            f"got {type(batch).__name__}."
        )
    views = list(parts[0]) if isinstance(parts[0], tuple | list) else [parts[0]]
    samples = {"label": parts[1] if len(parts) > 1 else torch.full((len(views[0]),), -1)}
    if indices is not None:
        samples["index"] = indices.tolist() if indices.dtype == object else torch.tensor(indices)
    columns = parts[2] if len(parts) == 3 else {}
    if taken := sorted(samples.keys() & columns.keys()):
        raise ValueError(f'batch_format="dict" uses the name {taken[0]!r} itself: rename that extra column.')
    return {"inputs": views, "data_samples": {**samples, **columns}}
