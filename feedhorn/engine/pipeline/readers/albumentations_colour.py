"""Albumentations' steps that change an image's values or its type."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedhorn.engine.pipeline.fused_steps import Form, Program
from feedhorn.engine.pipeline.ops import albumentations_colour as ops
from feedhorn.engine.pipeline.ops.colour import Grayscale
from feedhorn.engine.pipeline.readers.albumentations_arguments import (
    Ops,
    if_fixed,
    library,
    meaning,
    qualified,
    reads_ops,
    reads_program,
    with_chance,
)
from feedhorn.engine.pipeline.readers.meaning import Levels, Meaning, NotUnderstood, Role, Step, drop, keep, keep_if
from feedhorn.engine.pipeline.readers.program_building import then
from feedhorn.engine.pipeline.readers.registry import understands
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable, is_fixed, per_channel, size, span

_JITTERS = {"brightness": (1, 1), "contrast": (1, 1), "saturation": (1, 1), "hue": (0, 0)}


def _spans(*ranges: Any) -> tuple[tuple[float, float], ...]:
    """The library draws from a range whichever end comes first."""
    return tuple(span(sorted(bounds)) for bounds in ranges)


def _fixed_jitter(step: Step) -> list[Step]:
    """Each fixed factor as a step of its own, since one step would take them in a random order."""
    fixed = {name: bounds for name in _JITTERS if is_fixed(bounds := getattr(step, name)) and bounds != _JITTERS[name]}
    return [library.ColorJitter(**_JITTERS | {name: bounds}, p=1) for name, bounds in fixed.items()]


@reads_ops(meaning(Role.COLOUR, if_fixed("brightness_limit", "contrast_limit")), "RandomBrightnessContrast")
def _brightness_contrast(
    channels: int, brightness_limit: Any, contrast_limit: Any, brightness_by_max: bool, ensure_safe_range: bool
) -> Ops:
    if ensure_safe_range:
        raise Unfusable("ensure_safe_range=True")
    return [ops.BrightnessContrast(_spans(brightness_limit, contrast_limit), bool(brightness_by_max))]


@reads_ops(
    meaning(Role.COLOUR, if_fixed("hue_shift_limit", "sat_shift_limit", "val_shift_limit")), "HueSaturationValue"
)
def _hsv(channels: int, hue_shift_limit: Any, sat_shift_limit: Any, val_shift_limit: Any) -> Ops:
    return [ops.HueSaturationValue(_spans(hue_shift_limit, sat_shift_limit, val_shift_limit))]


@reads_ops(
    meaning(Role.COLOUR, keep_if(lambda step: is_fixed(*step.noise_params["ranges"]))),
    "RGBShift",
    # It draws from `noise_params`, which it has made of these.
    {"r_shift_limit", "g_shift_limit", "b_shift_limit", "approximation"},
)
def _rgb_shift(channels: int, noise_type: str, spatial_mode: str, noise_params: Any) -> Ops:
    red, green, blue = noise_params["ranges"]
    if (noise_type, spatial_mode) != ("uniform", "constant"):
        raise Unfusable(f"noise_type={noise_type!r} with spatial_mode={spatial_mode!r}")
    return [ops.ShiftChannels(_spans(red, green, blue))]


@reads_ops(meaning(Role.COLOUR, _fixed_jitter), "ColorJitter", {"transforms"})
def _jitter(channels: int, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Ops:
    return [ops.Jitter((span(brightness, 0), span(contrast, 0), span(saturation, 0), span(hue)))]


@reads_ops(meaning(Role.COLOUR, if_fixed("gamma_limit")), "RandomGamma")
def _gamma(channels: int, gamma_limit: Any) -> Ops:
    return [ops.Gamma((span(gamma_limit, 0),))]


@reads_ops(meaning(Role.COLOUR, if_fixed("threshold_range")), "Solarize")
def _solarize(channels: int, threshold_range: Any) -> Ops:
    return [ops.Solarize(_spans(threshold_range))]


@reads_ops(meaning(Role.COLOUR, keep), "InvertImg")
def _invert(channels: int) -> Ops:
    return [ops.Invert()]


@reads_program(meaning(Role.COLOUR, keep), "NoOp")
def _nothing(program: Program, /, p: float) -> Program:
    return program


@reads_program(meaning(Role.COLOUR, keep), "ToGray")
def _to_gray(program: Program, /, num_output_channels: int, method: str, p: float) -> Program:
    if program.channels == 1:
        return program
    if method != "weighted_average" or num_output_channels != 3:
        raise Unfusable(f"method={method!r} with num_output_channels={num_output_channels}")
    return with_chance(program, p, [Grayscale(3, False)], on_floats=False)


@reads_ops(meaning(Role.COLOUR, if_fixed("blur_limit", "sigma_limit")), "GaussianBlur")
def _gaussian_blur(channels: int, blur_limit: Any, sigma_limit: Any) -> Ops:
    (low, high), sigmas = map(int, span(blur_limit, 0)), span(sigma_limit, 0)
    if not sigmas[1]:
        raise Unfusable("sigma_limit=0")
    return [ops.Blur((low, high), sigmas)]


@reads_ops(meaning(Role.COLOUR, if_fixed("blur_limit")), "Blur")
def _box_blur(channels: int, blur_limit: Any) -> Ops:
    low, high = (max(width // 2, 1) for width in size(blur_limit))
    return [ops.Blur((low, max(low, high)), None)]


@reads_program(meaning(Role.COLOUR, drop), "CoarseDropout")
def _dropout(
    program: Program, /, num_holes_range: Any, hole_height_range: Any, hole_width_range: Any, fill: Any, p: float
) -> Program:
    if isinstance(fill, str):
        raise Unfusable(f"fill={fill!r}")
    value, floats = per_channel(fill, program.channels), program.form.is_float
    if not floats and not all(0 <= level <= 255 for level in value):
        raise Unfusable(f"fill={fill} does not fit in bytes")
    sides = span(hole_height_range, 0), span(hole_width_range, 0)
    op = ops.Holes(float(p), size(sorted(num_holes_range)), sides, value, floats)
    return replace(program, erasures=(*program.erasures, op)) if floats else then(program, op)


def _always(step: Step) -> list[Step]:
    if step.p < 1:
        raise NotUnderstood(step, f"with p={step.p}, the scale or the type of its result depends on chance")
    return [step]


def _conversion(role: Role, levels: Any = None) -> Meaning:
    def checked(step: Step, before: Levels) -> Levels:
        return levels(*_always(step), before) if levels else before

    return replace(meaning(role, keep), evaluation=_always, levels=checked)


def _normalised(step: Step, levels: Levels) -> Levels:
    if step.normalization != "standard":
        raise NotUnderstood(step, f"with normalization={step.normalization!r}, its scale differs from image to image")
    return levels.as_floats(divide=False).normalise(step.mean_np, 1 / step.denominator)


def _require_always(p: float) -> None:
    if p < 1:
        raise Unfusable(f"p={p}")


# It works with `mean_np` and `denominator`, which it has made of the ignored attributes.
@reads_program(_conversion(Role.NORMALISATION, _normalised), "Normalize", {"mean", "std", "max_pixel_value"})
def _normalize(program: Program, /, mean_np: Any, denominator: Any, normalization: str, p: float) -> Program:
    _require_always(p)
    # A grey image takes the first channel's statistics.
    mean, scale = (
        np.array(per_channel(np.ravel(x)[: program.channels], program.channels)) for x in (mean_np, denominator)
    )
    if normalization != "standard" or not np.isfinite(scale).all():
        raise Unfusable(f"normalization={normalization!r}, or a deviation of zero")
    return replace(
        program,
        form=Form.FLOAT_ARRAY,
        scale=tuple(scale * program.scale),
        offset=tuple(scale * (program.offset - mean)),
        erasures=tuple(erase.rescaled(scale, -mean * scale) for erase in program.erasures),
    )


def _floats(step: Step, levels: Levels) -> Levels:
    return levels if levels.floats else Levels(True, (1 / (step.max_value or 255),))


@reads_program(replace(_conversion(Role.CONVERSION, _floats), in_bytes=drop), "ToFloat")
def _to_float(program: Program, /, max_value: float | None, p: float) -> Program:
    _require_always(p)
    if max_value == 0:
        raise Unfusable("max_value=0")
    return (
        program if program.form.is_float else replace(program, form=Form.FLOAT_ARRAY, scale=(1 / (max_value or 255),))
    )


@reads_program(_conversion(Role.CONVERSION), "ToTensorV2", {"transpose_mask"})
def _to_tensor(program: Program, /, p: float) -> Program:
    _require_always(p)
    return replace(program, form=Form.FLOATS if program.form.is_float else Form.BYTES)


# No kernel does these. Each has the ranges that it draws from.
for _name, _ranges in {
    "AutoContrast Equalize ToRGB ToSepia": "",
    "CLAHE": "clip_limit",
    "Defocus": "radius alias_blur",
    "Downscale": "scale_range",
    "Emboss": "alpha strength",
    "ImageCompression": "quality_range",
    "MedianBlur": "blur_limit",
    "RingingOvershoot": "blur_limit cutoff",
    "Sharpen": "alpha lightness",
    "UnsharpMask": "blur_limit sigma_limit alpha",
    "ZoomBlur": "max_factor step_factor",
}.items():
    understands(meaning(Role.COLOUR, if_fixed(*_ranges.split())), *qualified(_name))
understands(meaning(Role.COLOUR, keep), *qualified("Morphological"))
understands(
    meaning(Role.COLOUR, keep_if(lambda step: not np.ptp(np.reshape(step.num_bits, (-1, 2)), axis=1).any())),
    *qualified("Posterize"),
)
understands(
    meaning(Role.COLOUR, drop),
    *qualified("AdvancedBlur GlassBlur MotionBlur ChromaticAberration ChannelShuffle FancyPCA HEStain Illumination"),
    *qualified("AdditiveNoise GaussNoise ISONoise MultiplicativeNoise SaltAndPepper ShotNoise Superpixels Spatter"),
    *qualified("PlanckianJitter PlasmaBrightnessContrast PlasmaShadow RandomToneCurve"),
    *qualified("RandomFog RandomGravel RandomRain RandomShadow RandomSnow RandomSunFlare"),
    *qualified("ChannelDropout Erasing GridDropout PixelDropout XYMasking"),
)
