"""Compiled passes that turn keys into normal scores, and scores into outcomes."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.compiling import compiled


@cache
def _normal_values() -> Floats:
    return ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def normal_scores(keys: Ints, weights: Floats, count: int) -> Floats:
    """(n, count) each row's sum over its keys (n, J) of a weight times that key's own normal values."""
    distinct, position = np.unique(keys * (weights != 0), return_inverse=True)
    normals = _normals(distinct.astype(np.uint64), -(-count // 4), _normal_values())
    return _weighted_sums(position.reshape(keys.shape), weights.astype(np.float32), normals, count)


@compiled
def _normals(keys: Ints, words: int, values: Floats) -> Floats:
    """Each key seeds a SplitMix64 stream, and each word of that picks four of the `values`."""
    normals = np.empty((len(keys), 4 * words), np.float32)
    for row in range(len(keys)):
        state = keys[row]
        for word in range(words):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            for part in range(4):
                normals[row, 4 * word + part] = values[(bits >> np.uint64(16 * part)) & np.uint64(0xFFFF)]
    return normals


@compiled
def _weighted_sums(positions: Ints, weights: Floats, normals: Floats, count: int) -> Floats:
    scores = np.zeros((len(positions), count), np.float32)
    for row in range(len(positions)):
        total = scores[row]
        for at in range(positions.shape[1]):
            weight, own = weights[row, at], normals[positions[row, at]]
            if weight:
                for draw in range(count):
                    total[draw] += weight * own[draw]
    return scores


@compiled
def read_nodes(
    scores: Floats, shifts: Floats, step: float, nodes: Floats, low: Floats, high: Floats, whole: Mask
) -> Floats:
    """Each row's `nodes` at (score + shift) / step, within its limits and rounded if it is whole."""
    outcomes, last = np.empty(scores.shape), nodes.shape[1] - 1 - 1e-9
    for row in range(len(scores)):
        own, out, shift, least, most = nodes[row], outcomes[row], shifts[row], low[row], high[row]
        for draw in range(len(out)):
            place = min(max((scores[row, draw] + shift) * (1 / step), 0.0), last)
            left = np.uint64(place)
            value = own[left] + (place - left) * (own[left + np.uint64(1)] - own[left])
            out[draw] = min(max(value, least), most)
        if whole[row]:
            for draw in range(len(out)):
                out[draw] = np.floor(out[draw] + 0.5)
    return outcomes


@compiled
def add_rows(totals: Floats, groups: Ints, values: Floats, first: int) -> None:
    """Add `values` (n, outputs, k) to their groups' totals, from the column `first` on."""
    for row in range(len(groups)):
        for output in range(values.shape[1]):
            total, own = totals[groups[row], output, first:], values[row, output]
            for column in range(len(own)):
                total[column] += own[column]
