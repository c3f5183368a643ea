"""What can be told of a user's dataset or transform before any of its code runs."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from torch.jit import ScriptFunction, ScriptModule

from feedhorn.datasets.albumentations_calls import is_albumentations, reseed, reseed_alike
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.pipeline.flattening import flatten, views_of
from feedhorn.engine.pipeline.held_pipelines import held_pipelines, is_pipeline
from feedhorn.engine.pipeline.object_graph import Graph, instructions
from feedhorn.engine.pipeline.readers.meaning import Step
from feedhorn.engine.pipeline.readers.registry import meaning_of

_SEEDING = re.compile(r"seed|rng_state|random_state|^[gs]et_?state$|^(fork|isolate)_rng$")
# These reach a tensor's memory without asking torch's function modes.
_UNWATCHED = {"as_subclass", "Parameter", "Variable", "to_dlpack", "set_"}


@dataclass(frozen=True)
class OwnCode:
    owner: object

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(self.owner)

    @cached_property
    def names(self) -> set[str]:
        """The globals and attributes that the user's functions read. An attribute of `self` is not among them."""
        names = set()
        for function in self.graph.functions:
            for before, each in pairwise(instructions(function.__code__)):
                if each.opname in ("LOAD_GLOBAL", "IMPORT_FROM"):
                    names.add(each.argval)
                elif each.opname in ("LOAD_ATTR", "LOAD_METHOD") and before.argval != "self":
                    names.add(f".{each.argval}")
        return names

    def _names_any(self, wanted: set[str]) -> bool:
        return any(name.lstrip(".") in wanted for name in self.names)

    @cached_property
    def _generator_owners(self) -> dict[int | None, list[Any]]:
        """The outermost Albumentations objects, by the seed that the user gave them."""
        owners: dict[int | None, list[Any]] = {}
        if any(map(is_albumentations, self.graph.objects.values())):
            for pipeline in Graph.of(self.owner, is_albumentations).ends:
                owners.setdefault(getattr(pipeline, "seed", None), []).append(pipeline)
        return owners

    def reseed(self, seed: int) -> None:
        """Albumentations owns its generators, so forked workers would repeat one another, and every epoch."""
        for given, pipelines in self._generator_owners.items():
            (reseed_alike if _are_paired(given, pipelines) else reseed)(pipelines, mix(seed, repr(given)))

    @property
    def pairs_pipelines(self) -> bool:
        """Whether Albumentations pipelines were given one seed, so that they draw alike."""
        return any(_are_paired(*group) for group in self._generator_owners.items())

    @cached_property
    def steers_draws(self) -> bool:
        """Whether it may set a generator, as code does to give an image and its mask the same crop."""
        kinds = FunctionType, BuiltinFunctionType, MethodType
        things = self.graph.objects.values()
        functions = (thing for thing in things if type(thing) in kinds or "cython" in type(thing).__name__)
        names = {*(name.lstrip(".") for name in self.names), *(getattr(one, "__name__", "") for one in functions)}
        return self.pairs_pipelines or any(map(_SEEDING.search, names))

    @property
    def reads_draws(self) -> bool:
        """Whether it may ask an Albumentations step what it drew, which a fused step does not record."""
        return bool(self._generator_owners) and self._names_any({"params", "get_applied_params"})

    @cached_property
    def could_tell_a_placeholder(self) -> bool:
        asks_the_device = "isinstance" in self.names and self._names_any({"FloatTensor", "ByteTensor"})
        scripted = any(issubclass(type(thing), ScriptModule | ScriptFunction) for thing in self.graph.objects.values())
        return asks_the_device or scripted or self._names_any(_UNWATCHED)

    @property
    def could_tell_a_lazy_image(self) -> bool:
        return "type" in self.names

    @property
    def opens_images(self) -> bool:
        opens = (".open" in self.names and self._names_any({"Image"})) or self._names_any({"imread"})
        return opens and not self.loads_images

    @cached_property
    def loads_images(self) -> bool:
        return self._names_any({"load_image"})

    @cached_property
    def pipelines(self) -> list[Step]:
        """The pipelines whose calls may be answered: those that it holds, and those in their views and wrappers."""
        found: dict[int, Step] = {}
        waiting = [] if self.steers_draws or self.reads_draws else held_pipelines(self.owner)
        while waiting:
            if id(pipeline := waiting.pop()) in found:
                continue
            found[id(pipeline)] = pipeline
            for step in flatten(pipeline):
                if views := views_of(step):
                    waiting += [inner for view in views.pipelines for inner in held_pipelines(view)]
                elif meaning_of(step) is None and not is_albumentations(step):
                    waiting += _inside(step)
        return list(found.values())


def _are_paired(seed: int | None, pipelines: list[Any]) -> bool:
    return seed is not None and len(pipelines) > 1


def _inside(step: Step) -> list[Step]:
    return Graph.of(step, lambda thing: thing is not step and is_pipeline(thing)).ends
