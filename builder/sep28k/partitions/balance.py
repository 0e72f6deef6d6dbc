"""Assign whole groups of clips to parts of given sizes, with equal label and gender rates."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from sep28k.corpus import SEP28K_LABELS, Labels
from sep28k.partitions.grouping import EXCLUDED, compute_type_flags

#: Rates are integers, in thousandths of a percentage point.
RATE_SCALE = 100_000
#: Weights of the squared error in a part's size, its type rates, and its gender shares. The paper
#: ranks label balance above gender balance.
_WEIGHTS = np.array([4, 60, 2], dtype=np.int64)
#: Error beyond these tolerances has an extra cost. Its factor starts at 0, so that large groups
#: can move, and rises from round to round.
_TOLERANCES = np.array([2200, 180, 1100], dtype=np.int64)
_EXCESS_FACTORS = (0, 0, 3, 30, 30)
#: If penalties leave a type's rates further apart than this, rounds with a high factor follow.
_MAX_RATE_GAP, _FINAL_EXCESS_FACTORS = 500, (1000, 1000)
_SWAP_CANDIDATE_COUNT = 384
_MAX_SWEEPS = 8


def build_attributes(
    clips: pd.DataFrame, gender: pd.Series, labels: Labels = SEP28K_LABELS
) -> np.ndarray:
    """Return the 0/1 columns to balance: a constant 1, each type, female and male."""
    columns = [np.ones(len(clips)), compute_type_flags(clips, labels)]
    return np.column_stack([*columns, gender.isin(["f"]), gender.isin(["m"])]).astype(np.int64)


def assign_groups(
    attributes: np.ndarray,
    groups: np.ndarray,
    shares: Sequence[int],
    *,
    allowed: np.ndarray | bool = True,
    penalty: np.ndarray | int = 0,
    admitted: np.ndarray | bool = True,
    prune: Callable[[np.ndarray], np.ndarray] = lambda parts: parts,
) -> np.ndarray:
    """Assign each group to one part by local search.

    Args:
        attributes: The result of `build_attributes`.
        groups: Each clip's group index, or `EXCLUDED`.
        shares: The parts' relative sizes.
        allowed: (groups, parts): whether a group may be assigned to a part.
        penalty: (groups, parts): the additional cost of that assignment.
        admitted: (clips, parts): whether a part accepts a clip of one of its groups.
        prune: Excludes further clips from an assignment. Later rounds compensate for them.

    Returns:
        Each clip's part index, or `EXCLUDED`.
    """
    group_count, part_count = shape = groups.max() + 1, len(shares)
    allowed, penalty = np.broadcast_to(allowed, shape), np.broadcast_to(penalty, shape)
    admitted = np.broadcast_to(admitted & (groups >= 0)[:, None], (len(groups), part_count))
    admitted_groups = np.where(admitted.T, groups, EXCLUDED)
    contributions = np.stack([_sum_by(attributes, g, group_count) for g in admitted_groups], 1)
    target_shares = np.array(shares, np.int64)

    def get_clip_parts(assignment: np.ndarray) -> np.ndarray:
        parts = assignment[groups]
        return prune(np.where(admitted[np.arange(len(groups)), parts], parts, EXCLUDED))

    def search_assignment(assignment: np.ndarray, factors: Sequence[int]) -> np.ndarray:
        candidates = []
        for factor in (*factors, None):
            totals = _sum_by(attributes, get_clip_parts(assignment), part_count)
            cost = _BalanceCost(totals, target_shares, factors[-1])(totals, np.arange(part_count))
            total_cost = cost.sum() + penalty[np.arange(group_count), assignment].sum()
            candidates.append((int(total_cost), assignment))
            if factor is not None:
                round_cost = _BalanceCost(totals, target_shares, factor)
                assignment = _swap_groups(
                    assignment, totals, contributions, allowed, penalty, round_cost
                )
        return min(candidates, key=lambda candidate: candidate[0])[1]

    initial = _assign_by_size(contributions[:, :, 0], target_shares, allowed, penalty)
    best = search_assignment(initial, _EXCESS_FACTORS)
    totals = _sum_by(attributes, get_clip_parts(best), part_count)
    rates = totals[:, 1:-2] * RATE_SCALE // np.maximum(totals[:, :1], 1)
    if penalty.any() and np.ptp(rates, axis=0).max(initial=0) > _MAX_RATE_GAP:
        best = search_assignment(best, _FINAL_EXCESS_FACTORS)
    return get_clip_parts(best)


def _sum_by(attributes: np.ndarray, indices: np.ndarray, count: int) -> np.ndarray:
    """Sum the 0/1 `attributes` by non-negative index, into a (count, attributes) array."""
    masks = (attributes.T > 0) & (indices >= 0)
    return np.stack([np.bincount(indices[m], minlength=count) for m in masks], 1).astype(np.int64)


class _BalanceCost:
    """The weighted squared error of parts against their target size and the overall rates."""

    def __init__(self, totals: np.ndarray, shares: np.ndarray, excess_factor: int) -> None:
        overall = totals.sum(axis=0)
        self.excess_factor = excess_factor
        self.clip_count = max(int(overall[0]), 1)
        self.rates = overall * RATE_SCALE // self.clip_count
        self.shares = shares * RATE_SCALE // shares.sum()
        repeats = (1, len(overall) - 3, 2)
        self.weights, self.tolerances = _WEIGHTS.repeat(repeats), _TOLERANCES.repeat(repeats)

    def __call__(self, totals: np.ndarray, parts: np.ndarray | int) -> np.ndarray:
        sizes = totals[..., 0]
        error = totals * RATE_SCALE // np.maximum(sizes, 1)[..., None] - self.rates
        error[..., 0] = sizes * RATE_SCALE // self.clip_count - self.shares[parts]
        excess = np.maximum(np.abs(error) - self.tolerances, 0)
        empty_cost = (sizes <= 0) * RATE_SCALE**3
        return (error * error + self.excess_factor * excess * excess) @ self.weights + empty_cost


def _assign_by_size(
    sizes: np.ndarray, shares: np.ndarray, allowed: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """Greedily assign each group to the cheapest, then the emptiest, part with spare capacity."""
    assignment = np.zeros(len(sizes), np.int64)
    filled = np.zeros(len(shares), np.int64)
    group_sizes = sizes.max(axis=1)
    capacity = group_sizes.sum() * shares // shares.sum()
    penalty_range = np.ptp(penalty, axis=1) // np.maximum(group_sizes, 1)
    # First the groups with one allowed part, then by penalty range per clip, then by size.
    for group in np.lexsort((-group_sizes, -penalty_range, allowed.sum(axis=1) > 1)):
        keys = filled * RATE_SCALE // shares, penalty[group], filled >= capacity, ~allowed[group]
        assignment[group] = np.lexsort(keys)[0]
        filled[assignment[group]] += sizes[group, assignment[group]]
    return assignment


def _swap_groups(
    initial: np.ndarray,
    totals: np.ndarray,
    contributions: np.ndarray,
    allowed: np.ndarray,
    penalty: np.ndarray,
    cost: _BalanceCost,
) -> np.ndarray:
    """Return the assignment after moving and swapping groups while that lowers the cost."""
    parts = np.arange(len(totals))
    movable = np.flatnonzero(allowed.sum(axis=1) > 1)
    window = np.arange(min(_SWAP_CANDIDATE_COUNT, len(movable)))
    # A move is a swap with an empty dummy group, of which every part has one.
    dummies, assignment = len(initial) + parts, np.append(initial, parts)
    contributions = np.pad(contributions, ((0, len(parts)), (0, 0), (0, 0)))
    allowed = np.pad(allowed, ((0, len(parts)), (0, 0)), constant_values=True)
    penalty = np.pad(penalty, ((0, len(parts)), (0, 0)))
    totals, part_costs = totals.copy(), cost(totals, parts)

    for sweep in range(_MAX_SWEEPS):
        has_improved = False
        for step, group in enumerate(movable):
            source = assignment[group]
            offset = step + sweep * len(window)
            others = np.append(dummies, movable[(window + offset) % len(movable)])
            targets = assignment[others]
            is_valid = (targets != source) & allowed[group, targets] & allowed[others, source]
            others, targets = others[is_valid], targets[is_valid]
            at_source = (
                totals[source] - contributions[group, source] + contributions[others, source]
            )
            at_target = totals[targets] + contributions[group, targets]
            at_target -= contributions[others, targets]
            delta = cost(at_source, source) + cost(at_target, targets)
            delta -= part_costs[source] + part_costs[targets]
            delta += penalty[group, targets] - penalty[group, source]
            delta += penalty[others, source] - penalty[others, targets]
            best = delta.argmin()
            if delta[best] < 0:
                totals[source], totals[targets[best]] = at_source[best], at_target[best]
                assignment[group], assignment[others[best]] = targets[best], source
                assignment[dummies], part_costs, has_improved = parts, cost(totals, parts), True
        if not has_improved:
            break
    return assignment[: len(initial)]
