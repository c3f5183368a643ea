"""What the loader must know of a user's dataset or transform before it runs their code."""

from dataclasses import dataclass
from typing import Any

from feedhorn.datasets.albumentations_calls import is_albumentations, reseed
from feedhorn.engine.cpu.draws import mix
from feedhorn.engine.pipeline.object_graph import Graph, names_in


@dataclass(frozen=True)
class OwnCode:
    graph: Graph
    names: frozenset[str]  # The globals and attributes that the user's functions name.
    # The outermost Albumentations objects, by the seed that the user gave them.
    generator_owners: dict[int | None, list[Any]]

    @classmethod
    def of(cls, owner: object) -> "OwnCode":
        graph, owners = Graph.of(owner), dict[int | None, list[Any]]()
        for key, thing in graph.objects.items():
            if is_albumentations(thing):
                holders = (holder for inner in graph.holders.get(key, ()) for holder in graph.holders.get(inner, ()))
                if not any(is_albumentations(graph.objects[holder]) for holder in holders):
                    owners.setdefault(getattr(thing, "seed", None), []).append(thing)
        names = frozenset(name for function in graph.functions for name in names_in(function.__code__))
        return cls(graph, names, owners)

    @property
    def opens_images(self) -> bool:
        return "load_image" not in self.names and ({"Image", "open"} <= self.names or "imread" in self.names)

    def reseed(self, seed: int) -> None:
        """Albumentations owns its generators, so forked workers would repeat one another, and every epoch."""
        for given, pipelines in self.generator_owners.items():
            # Pipelines that were given one seed are meant to draw alike, so each gets the same stream.
            for group in [pipelines] if given is None else pipelines:
                reseed(group, mix(seed, repr(given)))
