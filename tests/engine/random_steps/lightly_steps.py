"""Every fused step of lightly's."""

from lightly import transforms as lightly
from lightly.transforms.rotation import RandomRotate
from PIL import ImageFilter

from feedhorn.engine.pipeline.ops import affine, colour, pillow_blur
from tests.engine.random_steps import Case
from tests.engine.random_steps.torchvision_steps import Mode, ties


def blur(rng, program):
    def replay(image, drawn):
        sigmas = drawn.of(pillow_blur.PillowBlur)
        return image if sigmas is None else image.filter(ImageFilter.GaussianBlur(sigmas[0].item()))

    return Case(lightly.GaussianBlur(prob=rng.choice([0, 0.5, 1, 1]), sigmas=(0, rng.choice([2, 12]))), replay)


def solarize(rng, program):
    certain = lightly.RandomSolarization(1, rng.randint(0, 256))
    step = lightly.RandomSolarization(rng.choice([0.5, 1]), certain.threshold)
    return Case(step, lambda image, drawn: image if drawn.of(colour.Solarize) is None else certain(image))


def rotate(rng, program):
    certain = RandomRotate(1, rng.choice([90, 90, 180, -33]))
    step = RandomRotate(rng.choice([0.5, 1]), certain.angle)
    bounds = ties(Mode.NEAREST, program)
    return Case(step, lambda image, drawn: image if drawn.of(affine.RandomAffine) is None else certain(image), **bounds)


MAKERS = [blur, blur, solarize, rotate]
