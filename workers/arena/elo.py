"""Elo ratings from one Bradley-Terry fit of all results. A draw is half a win."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_ELO_PER_LOGIT = 400 / math.log(10)
Z_95 = 1.96
_STIFFNESS = (_ELO_PER_LOGIT / 10_000) ** 2  # a faint pull to 0, for players not yet linked to it


class Pairing(NamedTuple):
    """All the games between two players. points: those of the one who is named first."""

    points: float = 0.0
    games: int = 0


class Rating(NamedTuple):
    """low, high: the 95% interval."""

    elo: float
    low: float
    high: float


def expected_score(lead: float) -> float:
    """The share of the points that goes to a player who is `lead` Elo ahead."""
    return (1 + math.tanh(lead / _ELO_PER_LOGIT / 2)) / 2


def lead_of(pairing: Pairing) -> float:
    """In Elo, from these games alone, with the prior of `fit`."""
    won, lost = pairing.points, pairing.games - pairing.points
    return _ELO_PER_LOGIT * math.log((won + 0.5) / (lost + 0.5))


def fit(
    players: Sequence[str], pairings: Mapping[tuple[str, str], Pairing], fixed: Mapping[str, float]
) -> dict[str, Rating]:
    """Each player's rating, on the scale that the ratings of the `fixed` ones define.

    The prior is one extra draw in each pairing, which keeps a perfect score finite.
    """
    index = {player: number for number, player in enumerate(players)}
    games, points = np.zeros((2, len(players), len(players)))
    for (player, opponent), pairing in pairings.items():
        i, j = index[player], index[opponent]
        games[i, j] += pairing.games + 1
        points[i, j] += pairing.points + 0.5
    won, games = (points + (games - points).T).sum(axis=1), games + games.T

    strengths = np.array([fixed.get(player, 0.0) for player in players]) / _ELO_PER_LOGIT
    free = [index[player] for player in players if player not in fixed]
    step, variances = np.zeros((2, len(players)))
    for _ in range(200):  # Newton's method, in short steps so that it cannot overshoot
        chances = (1 + np.tanh((strengths[:, None] - strengths) / 2)) / 2
        slope = won - (games * chances).sum(axis=1) - _STIFFNESS * strengths
        weights = games * chances * (1 - chances)
        curvature = np.diag(weights.sum(axis=1) + _STIFFNESS) - weights
        covariance = np.linalg.inv(curvature[free][:, free])
        step[free], variances[free] = covariance @ slope[free], np.diag(covariance)
        longest = np.abs(step[:, None] - step)[games > 0].max(initial=0)
        strengths += step / max(1, longest)
        if np.abs(step).max() < 1e-6:
            break

    elos = (strengths * _ELO_PER_LOGIT).tolist()
    margins = (np.sqrt(variances) * _ELO_PER_LOGIT * Z_95).tolist()
    return {
        player: Rating(elo, elo - margin, elo + margin)
        for player, elo, margin in zip(players, elos, margins, strict=True)
    }
