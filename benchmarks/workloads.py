"""What is measured, with which loaders, and the ratios that feedhorn aims at."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

TORCHVISION = ("torchvision-v1", "torchvision-v2")
PLAIN = ("feedhorn", *TORCHVISION)
PEERS = (*TORCHVISION, "dali", "ffcv", "ffcv-jpeg")
VARIANTS = ("feedhorn-500", "feedhorn-disk", "feedhorn-nocache")
LOADERS = ("feedhorn-cold", "feedhorn", *VARIANTS, *PEERS)


@dataclass(frozen=True)
class Target:
    """feedhorn's `metric` should be `ratio` times that of the best loader in `peers`."""

    peers: tuple[str, ...]
    ratio: float
    metric: str = "later"


@dataclass(frozen=True)
class Workload:
    name: str
    data: str  # cifar, photos or 12mp
    recipe: str  # train, eval or simclr
    batch_size: int
    loaders: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    count: int | None = None  # Images an epoch; None is all of them.
    slow_count: int | None = None  # The same, for the loaders that cannot afford `count`.
    with_lambda: str | None = None
    fit: bool = False
    main: bool = False  # Also measures memory and start-up, and appears in the README.

    @property
    def size(self) -> int:
        return 32 if self.data == "cifar" else 224

    def images_for(self, loader: str) -> int | None:
        slow = loader in (*TORCHVISION, "dali", "feedhorn-nocache")
        return (self.slow_count if slow else None) or self.count

    def transform(self, T: Any, to_float: Callable) -> Callable:
        """The whole pipeline of one view, from `T`, which is torchvision's v1 or v2 namespace."""
        if self.recipe == "eval":
            steps = [] if self.data == "cifar" else [T.Resize(256), T.CenterCrop(224)]
        elif self.recipe == "train" and self.data == "cifar":
            steps = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()]
        else:
            steps = [T.RandomResizedCrop(self.size), T.RandomHorizontalFlip()]
        if self.recipe == "simclr":
            steps += [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), T.RandomGrayscale(0.2)]
            steps += [] if self.data == "cifar" else [T.RandomApply([T.GaussianBlur(23)], 0.5)]
        steps += [to_float, T.Normalize(MEAN, STD)]
        if self.with_lambda == "all":
            hidden = T.Compose(steps)
            return T.Lambda(lambda image: hidden(image))
        if self.with_lambda:
            steps.insert({"first": 0, "middle": 1, "last": len(steps)}[self.with_lambda], T.Lambda(lambda x: x))
        return T.Compose(steps)


def _workloads() -> list[Workload]:
    def over(peer: str, ratio: float, metric: str = "later") -> Target:
        return Target(TORCHVISION if peer == "torchvision" else (peer,), ratio, metric)

    cifar, photos = (*PLAIN, "ffcv"), (*PLAIN, "dali", "ffcv")
    cifar_train = Workload("cifar-train", "cifar", "train", 256, cifar, slow_count=5120)
    cifar_eval = replace(cifar_train, name="cifar-eval", recipe="eval")
    photos_train = Workload("photos-train", "photos", "train", 64, photos, slow_count=1024)
    main = [
        replace(cifar_train, loaders=("feedhorn-cold", *cifar), targets=(over("ffcv", 4), over("torchvision", 50))),
        replace(cifar_eval, targets=(over("ffcv", 2),)),
        Workload("cifar-simclr", "cifar", "simclr", 256, PLAIN, (over("torchvision", 30),), slow_count=2048),
        replace(
            photos_train,
            loaders=("feedhorn-cold", "feedhorn", *VARIANTS, *PEERS),
            targets=(
                over("dali", 1.3, "first"),
                over("torchvision", 1.5, "first"),
                over("ffcv", 2),
                over("torchvision", 8),
            ),
        ),
        replace(
            photos_train,
            name="photos-eval",
            recipe="eval",
            targets=(over("torchvision", 1.5, "first"), over("ffcv", 3), over("torchvision", 12)),
        ),
        Workload(
            "photos-simclr", "photos", "simclr", 16, ("feedhorn-cold", *PLAIN), (over("torchvision", 40),), None, 128
        ),
    ]
    others = [
        replace(cifar_train, name="cifar-train-32", batch_size=32, count=12800, slow_count=2560),
        replace(cifar_train, name="cifar-fit", count=5120, fit=True),
        Workload("photos-12mp", "12mp", "train", 8, ("feedhorn", "feedhorn-500", *TORCHVISION, "dali"), count=32),
    ]
    lambdas = [
        replace(
            base,
            name=f"{base.data}-lambda-{where}",
            # A lambda that does all the work is written for one input type: PIL, which is what feedhorn hands it.
            loaders=PLAIN[:2] if where == "all" else PLAIN,
            targets=(over("torchvision", 1), *([over("torchvision", 1, "first")] if base.data == "photos" else [])),
            with_lambda=where,
            count=count,
            slow_count=slow_count,
        )
        for base, count, slow_count in ((cifar_train, 10240, None), (photos_train, None, 1024))
        for where in ("first", "middle", "last", "all")
    ]
    return [replace(workload, main=True) for workload in main] + others + lambdas


WORKLOADS = {workload.name: workload for workload in _workloads()}
