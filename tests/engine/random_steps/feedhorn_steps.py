"""The steps of feedhorn's self-supervised transforms."""

from PIL import ImageFilter
from torchvision.transforms import functional as F

from feedhorn.engine.pipeline.ops import geometry, pillow_blur
from feedhorn.transforms.self_supervised import RandomTranslateWithReflect
from feedhorn.transforms.self_supervised.moco_transforms import GaussianBlur
from tests.engine.random_steps import Case


def translate(rng, program):
    reach = rng.choice([0, 1, 4, 30])

    def replay(image, drawn):
        top, left = drawn.of(geometry.ReflectedShift)[0].ravel().tolist()
        return F.crop(F.pad(image, reach, padding_mode="reflect"), top, left, image.height, image.width)

    return Case(RandomTranslateWithReflect(reach), replay)


def blur(rng, program):
    def replay(image, drawn):
        return image.filter(ImageFilter.GaussianBlur(drawn.of(pillow_blur.PillowBlur)[0].item()))

    return Case(GaussianBlur(), replay)


MAKERS = [translate, blur]
