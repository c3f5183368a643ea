"""Batches of images with masks or boxes."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from feedhorn.engine.cache.tiles import Tiles
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.collation import collate_samples
from feedhorn.engine.loader.options import Options
from feedhorn.engine.loader.shared_batches import Stacker
from feedhorn.engine.pipeline.fusion_plan import Plan
from feedhorn.engine.pipeline.rendering import Renderer
from feedhorn.engine.pipeline.scenes.evaluation import sizes_differ
from feedhorn.engine.pipeline.scenes.joint import Joint, WithBoxes
from feedhorn.engine.pipeline.scenes.rendering import SceneRenderer
from feedhorn.engine.sources.scenes import Scenes


def scene_renderer(
    plain: Renderer, source: Scenes, rows: Ints, split: str, read: Callable[..., Tiles]
) -> SceneRenderer:
    """`read` is `tiles_for` with the images' cache, so that masks are kept beside them."""
    masks = None
    if files := source.masks:
        guard = Guard(len(rows), lambda index: None, plain.seed, predicting=False)
        masks = read(files, rows, Plan((), (), [], None), plain.buffers, guard, name=(split, "masks"))
    return SceneRenderer(**vars(plain), dataset=source.dataset, rows=rows, mask_tiles=masks)


def collate_scenes(
    images: Any, targets: Any, joint: Joint, options: Options, name: Callable[[int], str], stacker: Stacker
) -> Any:
    """`images` and masks are each a stacked tensor, or a list."""
    plain, stacked = options.batched and not options.collate_fn, isinstance(images, Tensor)
    if plain and stacked and isinstance(targets, Tensor):
        return [stacker.post(images), stacker.post(targets)]
    if not (plain and isinstance(joint, WithBoxes)):
        samples = [(image.as_subclass(Tensor), target) for image, target in zip(images, targets, strict=True)]
        return collate_samples(samples, options, name, stacker)
    # Images that are of one size by chance are a list too, so that every batch of a run is of one kind.
    if sizes_differ(joint.pipeline) or len({image.shape for image in images}) > 1:
        return [[stacker.post(image.as_subclass(Tensor)) for image in images], targets]
    return [stacker.post(images) if stacked else stacker.stack(images), targets]
