"""Albumentations' steps that resize, crop, pad, turn or warp an image."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops import albumentations_geometry as ops
from feedhorn.engine.pipeline.ops import albumentations_warps as warps
from feedhorn.engine.pipeline.ops import choice, geometry
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.readers.albumentations_arguments import (
    Ops,
    if_fixed,
    keywords,
    levels,
    library,
    meaning,
    pad_mode,
    qualified,
    reads_ops,
    reads_program,
    sampling,
    scaling,
)
from feedhorn.engine.pipeline.readers.meaning import Role, Step, drop, keep, keep_if
from feedhorn.engine.pipeline.readers.program_building import then
from feedhorn.engine.pipeline.readers.registry import understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, borders, is_fixed, lengths, size, span

# Where the image lies, as the shares of the padding that go above it and on its left.
_POSITIONS = {
    "center": (0.5, 0.5),
    "top_left": (0, 0),
    "top_right": (0, 1),
    "bottom_left": (1, 0),
    "bottom_right": (1, 1),
}
# Blurring less than this leaves noise that is too fine to draw cell by cell.
_LEAST_ELASTIC_SIGMA = 3


def _rebuilt(kind: type, step: Step, **changes: Any) -> Step:
    return kind(**keywords(step) | changes)


def _centre_resized(step: Step) -> list[Step]:
    how = {name: getattr(step, name) for name in ("interpolation", "mask_interpolation", "area_for_downscale")}
    sizes = {"max_size": step.size[0]} if len(set(step.size)) == 1 else {"max_size": None, "max_size_hw": step.size}
    return [library.SmallestMaxSize(**sizes, **how), library.CenterCrop(*step.size)]


def _centre(step: Step) -> list[Step]:
    return [_rebuilt(library.CenterCrop, step, pad_position=step.pad_position.replace("random", "center"))]


def _centred(position: str) -> Any:
    return lambda step: [
        _rebuilt(type(step), step, **{position: "center"}) if vars(step)[position] == "random" else step
    ]


def _middle_size(step: Step) -> list[Step]:
    if not isinstance(step.max_size, Sequence):
        return [step]
    return [_rebuilt(type(step), step, max_size=sorted(step.max_size)[len(step.max_size) // 2])]


def _is_fixed_affine(step: Step) -> bool:
    pairs = step.scale, step.shear, step.translate_px or step.translate_percent
    return not step.balanced_scale and is_fixed(step.rotate, *(bounds for pair in pairs for bounds in pair.values()))


@reads_ops(meaning(Role.SIZE, keep, resizes=True), "Resize")
def _resize(channels: int, height: int, width: int, **how: Any) -> Ops:
    return [ops.ScaleTo(size((height, width)), scaling(**how))]


def _fit(cover: bool, channels: int, max_size: Any, max_size_hw: Any, **how: Any) -> Ops:
    if max_size is None:
        height, width = (side and lengths(side)[0] for side in max_size_hw)
        if 0 in (height, width) or not (height or width):
            raise Unfusable(f"max_size_hw={max_size_hw}")
        return [ops.ScaleToFit((height, width), cover, scaling(**how))]
    fits = tuple((ops.ScaleToFit((side, side), cover, scaling(**how)),) for side in lengths(max_size))
    return fits[0] if len(fits) == 1 else [choice.Choice(fits, (1,) * len(fits))]


reads_ops(meaning(Role.SIZE, _middle_size, resizes=True), "SmallestMaxSize")(partial(_fit, True))
reads_ops(meaning(Role.SIZE, _middle_size, resizes=True), "LongestMaxSize")(partial(_fit, False))


@reads_ops(meaning(Role.SIZE, if_fixed("scale_limit")), "RandomScale")
def _random_scale(channels: int, scale_limit: Any, **how: Any) -> Ops:
    return [ops.RandomScale(span(scale_limit), scaling(**how))]


@reads_ops(meaning(Role.SIZE, _centre_resized, resizes=True), "RandomResizedCrop")
def _resized_crop(channels: int, scale: Any, ratio: Any, **how: Any) -> Ops:
    return [ops.ScaledCropByArea(size(how.pop("size")), scaling(**how), span(scale, 0), span(ratio, 1e-9))]


@reads_ops(meaning(Role.SIZE, _centre_resized, resizes=True), "RandomSizedCrop")
def _sized_crop(channels: int, min_max_height: Any, w2h_ratio: float, **how: Any) -> Ops:
    return [ops.ScaledCropByHeight(size(how.pop("size")), scaling(**how), size(sorted(min_max_height)), w2h_ratio)]


def _pad_to(channels: int, least: Any, multiple: Any, position: str, border_mode: int, fill: Any) -> Op:
    how = size(least), size(multiple), levels(fill, channels), pad_mode(border_mode)
    return ops.RandomPadTo(*how) if position == "random" else ops.PadTo(*how, _POSITIONS[position])


def _crop(
    random: bool, channels: int, height: int, width: int, pad_if_needed: bool, pad_position: str, **border: Any
) -> Ops:
    padding, sides = _pad_to(channels, (height, width), 1, pad_position, **border), size((height, width))
    return [*[padding] * bool(pad_if_needed), geometry.RandomCrop(sides) if random else ops.Window(sides, None)]


reads_ops(meaning(Role.SIZE, _centre), "RandomCrop")(partial(_crop, True))
reads_ops(meaning(Role.SIZE, _centred("pad_position")), "CenterCrop")(partial(_crop, False))


@reads_ops(
    meaning(Role.SIZE, _centred("pad_position")), "Crop", {"pad_position", "border_mode", "fill"}, on_floats=True
)
def _fixed_crop(channels: int, x_min: int, y_min: int, x_max: int, y_max: int, pad_if_needed: bool) -> Ops:
    if pad_if_needed:
        raise Unfusable("pad_if_needed=True")
    top, left = lengths((y_min, x_min), least=0)
    return [ops.Window(size((y_max - top, x_max - left)), (top, left))]


@reads_ops(meaning(Role.SIZE, keep), "Pad")
def _pad(channels: int, padding: Any, border_mode: int, fill: Any) -> Ops:
    return [geometry.Pad(borders(padding), levels(fill, channels), pad_mode(border_mode))]


@reads_ops(meaning(Role.SIZE, _centred("position")), "PadIfNeeded", {"padding"})
def _pad_if_needed(
    channels: int, min_height: Any, min_width: Any, pad_height_divisor: Any, pad_width_divisor: Any, **how: Any
) -> Ops:
    multiple = 1 if min_height else pad_height_divisor, 1 if min_width else pad_width_divisor
    return [_pad_to(channels, (min_height or 1, min_width or 1), multiple, **how)]


def _symmetry(symmetries: tuple[int, ...], program: Program, /, p: float) -> Program:
    # It has a probability of its own, because choosing images would keep a flip apart from the resize before it.
    return then(program, ops.Symmetry(symmetries, float(p)), on_floats=True)


for _names, _symmetries in {
    "HorizontalFlip": (ops.MIRRORED,),
    "VerticalFlip": (ops.UPSIDE_DOWN,),
    "Transpose": (ops.TRANSPOSED,),
    "RandomRotate90": ops.QUARTER_TURNS,
    "D4 SquareSymmetry": tuple(range(8)),
}.items():
    reads_program(meaning(Role.GEOMETRY, keep if len(_symmetries) == 1 else drop), _names)(
        partial(_symmetry, _symmetries)
    )


@reads_ops(
    meaning(Role.GEOMETRY, keep_if(_is_fixed_affine)),
    "Affine ShiftScaleRotate",
    # ShiftScaleRotate only keeps these. It draws from the attributes that it has made of them.
    {"shift_limit_x", "shift_limit_y", "scale_limit", "rotate_limit"},
)
def _affine(
    channels: int,
    scale: Any,
    translate_percent: Any,
    translate_px: Any,
    rotate: Any,
    shear: Any,
    fit_output: bool,
    keep_ratio: bool,
    balanced_scale: bool,
    **how: Any,
) -> Ops:
    if fit_output:
        raise Unfusable("fit_output=True")
    moves = translate_percent if translate_px is None else translate_px
    scales, shears, moves = (tuple(span(sorted(pair[axis])) for axis in "xy") for pair in (scale, shear, moves))
    sampler, degrees, scales = sampling(channels, **how), span(sorted(rotate)), scales[: 1 if keep_ratio else 2]
    return [warps.Affine(sampler, degrees, scales, shears, moves, translate_px is not None, balanced_scale)]


@reads_ops(meaning(Role.GEOMETRY, if_fixed("limit")), "Rotate")
def _rotate(channels: int, limit: Any, crop_border: bool, **how: Any) -> Ops:
    if crop_border:
        raise Unfusable("crop_border=True")
    return [warps.Affine(sampling(channels, **how), span(sorted(limit)))]


@reads_ops(meaning(Role.GEOMETRY, if_fixed("distort_limit")), "OpticalDistortion")
def _optical(channels: int, distort_limit: Any, mode: str, **how: Any) -> Ops:
    fisheye = {"camera": False, "fisheye": True}[mode]
    return [warps.OpticalDistortion(_remapping(channels, **how), span(distort_limit), fisheye)]


@reads_ops(meaning(Role.GEOMETRY, drop), "GridDistortion")
def _grid(channels: int, num_steps: int, distort_limit: Any, normalized: bool, **how: Any) -> Ops:
    return [
        warps.GridDistortion(_remapping(channels, **how), lengths(num_steps)[0], span(distort_limit, -1), normalized)
    ]


@reads_ops(meaning(Role.GEOMETRY, drop), "ElasticTransform")
def _elastic(
    channels: int, alpha: float, sigma: float, approximate: bool, same_dxdy: bool, noise_distribution: str, **how: Any
) -> Ops:
    if approximate or noise_distribution != "gaussian" or not _LEAST_ELASTIC_SIGMA <= sigma <= 1e5:
        raise Unfusable(f"it needs Gaussian noise, approximate=False and a sigma of at least {_LEAST_ELASTIC_SIGMA}")
    return [warps.ElasticDistortion(_remapping(channels, **how), float(alpha), float(sigma), 1 if same_dxdy else 2)]


def _remapping(channels: int, fill: Any, **how: Any) -> ops.Sampling:
    """The distortions hand one number to OpenCV as it is, which gives it to the first channel alone."""
    return sampling(channels, fill=fill if isinstance(fill, Sequence) else [fill], **how)


understands(meaning(Role.GEOMETRY, if_fixed("limit")), *qualified("SafeRotate"))
understands(
    meaning(Role.GEOMETRY, drop), *qualified("PiecewiseAffine ThinPlateSpline GridElasticDeform RandomGridShuffle")
)
# These change the size a little, as augmentations before a resize. Evaluation takes the whole image.
understands(meaning(Role.GEOMETRY, drop), *qualified("Perspective RandomCropFromBorders"))
