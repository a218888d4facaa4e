"""Hyperparameter search in the unit cube. Candidates go through joblib, so any of its backends can run them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from asd_convert.support.progress import progress
from asd_runtime.arrays import Array

Fitness = Callable[[Array], float]
Random = np.random.Generator

# The values in Abdel-Basset, Mohamed and Abouhawwash, Knowledge-Based Systems 284:111257, 2024.
_CYCLES = 2
_CONVERGENCE = 0.2
_ODOUR_SHARE = 0.8


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False
    whole: bool = False

    def at(self, share: float) -> float:
        value = self.low * (self.high / self.low) ** share if self.log else self.low + (self.high - self.low) * share
        return round(value) if self.whole else float(f"{value:.4g}")


def random_search(
    fitness: Fitness, dimensions: int, budget: int, population: int, random: Random
) -> tuple[Array, float]:
    """The best point and its fitness. With no budget, the centre."""
    if not budget:
        return np.full(dimensions, 0.5), math.nan
    points = random.random((budget, dimensions))
    values = list(progress(_evaluate(fitness, points), "random search", budget))
    return points[np.argmin(values)], min(values)


def porcupine_search(
    fitness: Fitness, dimensions: int, budget: int, population: int, random: Random
) -> tuple[Array, float]:
    """The Crested Porcupine Optimizer. Each generation is evaluated as one batch."""
    if budget <= population:
        return random_search(fitness, dimensions, budget, population, random)
    points = random.random((population, dimensions))
    values = np.full(population, np.inf)

    def evaluations() -> Iterator[None]:
        trials = points.copy()
        spent = 0
        while len(trials):
            for index, value in enumerate(_evaluate(fitness, trials)):
                if value < values[index]:
                    points[index] = trials[index]
                    values[index] = value
                yield
            spent += len(trials)
            order = np.argsort(values, kind="stable")  # when the population shrinks, the weakest rest
            points[:] = points[order]
            values[:] = values[order]
            active = population_size(population, spent, budget)
            moves = [
                defend(i, points[:active], values[:active], spent / budget, random)
                for i in range(min(active, budget - spent))
            ]
            trials = np.array([np.where((move < 0) | (move > 1), random.random(dimensions), move) for move in moves])

    for _ in progress(evaluations(), "porcupine search", budget):
        pass
    return points[0], float(values[0])


def population_size(largest: int, spent: int, budget: int) -> int:
    """Cyclic population reduction: from the whole population down to half, then again."""
    smallest = math.ceil(largest / 2)
    cycle = budget / _CYCLES
    return round(smallest + (largest - smallest) * (1 - spent % cycle / cycle))


def defend(index: int, points: Array, values: Array, elapsed: float, random: Random) -> Array:
    """One porcupine's next position, by one of the four defences. `points[0]` is the best so far."""
    own = points[index]
    best = points[0]
    first, second, third = points[random.integers(len(points), size=3)]
    changed = random.random(len(own)) > random.random()
    changed[random.integers(len(own))] = True  # or the evaluation would be wasted
    if random.random() < random.random():
        predator = (own + first) / 2
        if random.random() < random.random():  # sight
            return own + random.standard_normal() * np.abs(2 * random.random() * best - predator)
        return np.where(changed, predator + random.random() * (second - third), own)  # sound
    direction = random.choice((-1, 1), len(own))
    push = random.random() * direction * 2 * random.random() * (1 - elapsed) ** elapsed
    spread = math.exp(values[index] / (np.abs(values).sum() + 1e-30))
    if random.random() < _ODOUR_SHARE:  # odour
        return np.where(changed, first + spread * (second - third) - push * spread, own)
    share = random.random()  # physical attack
    force = random.random(len(own)) * spread * (first - own)
    return best + (_CONVERGENCE * (1 - share) + share) * (direction * best - own) - push * force


def _evaluate(fitness: Fitness, points: Array) -> Iterator[float]:
    results = Parallel(return_as="generator")(delayed(fitness)(point) for point in points)
    return (value if math.isfinite(value) else 1e9 for value in results)


SEARCHES = {"cpo": porcupine_search, "random": random_search}
