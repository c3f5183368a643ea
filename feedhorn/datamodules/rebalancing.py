"""Trading groups between the parts of a stratified split, where a part would otherwise lack a class."""

from collections.abc import Sequence

import numpy as np

from feedhorn.engine.cpu.kernels.table import Ints

# How many groups are tried on each side of a trade.
_CANDIDATES = 64


def rebalanced(parts: list[Ints], wanted: Sequence[int], labels: Ints, group_of: Ints) -> list[Ints]:
    """No part loses a class, or ends further from its wanted size than it was or than a cut between groups can be."""
    samples = np.concatenate(parts)
    groups, group = np.unique(group_of[samples], return_inverse=True)
    classes, label = np.unique(labels[samples], return_inverse=True)
    sizes, part_of = np.bincount(group), np.zeros(len(groups), np.int64)
    part_of[group] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    pair_group, pair_class = np.divmod(np.unique(group * len(classes) + label), len(classes))
    held = np.split(pair_class, np.flatnonzero(np.diff(pair_group)) + 1)  # Each group's classes.
    counts = np.zeros((len(parts), len(classes)), np.int64)  # Each part's groups of each class.
    np.add.at(counts, (part_of[pair_group], pair_class), 1)
    excess = np.array(list(map(len, parts))) - wanted
    allowed = np.maximum(np.abs(excess), np.bincount(group_of).max() - 1)

    def keeps_classes(part: int, leaving: int, arriving: int | None) -> bool:
        last = held[leaving][counts[part, held[leaving]] == 1]
        return not len(last) or (arriving is not None and bool(np.isin(last, held[arriving]).all()))

    def move(one: int, to: int) -> None:
        for part, change in ((part_of[one], -1), (to, 1)):
            counts[part, held[one]] += change
            excess[part] += change * sizes[one]
        part_of[one] = to

    def trade(taker: int, lacking: int) -> None:
        holders = pair_group[pair_class == lacking]
        own = np.flatnonzero(part_of == taker)
        for taken in holders[np.argsort(-counts[part_of[holders], lacking], kind="stable")][:_CANDIDATES].tolist():
            giver = int(part_of[taken])
            nearest = own[np.argsort(np.abs(excess[taker] + sizes[taken] - sizes[own]), kind="stable")][:_CANDIDATES]
            for given in [*nearest.tolist(), None]:
                change = sizes[taken] - (0 if given is None else sizes[given])
                fits = abs(excess[taker] + change) <= allowed[taker] and abs(excess[giver] - change) <= allowed[giver]
                if (
                    fits
                    and keeps_classes(giver, taken, given)
                    and (given is None or keeps_classes(taker, given, taken))
                ):
                    move(taken, taker)
                    if given is not None:
                        move(given, giver)
                    return

    for lacking in np.argsort(counts.sum(0), kind="stable").tolist():
        for taker in np.flatnonzero(counts[:, lacking] == 0).tolist():
            if counts[:, lacking].max() > 1 and not counts[taker, lacking]:
                trade(taker, lacking)
    return [samples[part_of[group] == part] for part in range(len(parts))]
