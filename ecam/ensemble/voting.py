"""From the members' logits to one answer per finding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ecam.ensemble.manifest import FindingSpec


@dataclass(frozen=True)
class Verdict:
    member_probabilities: NDArray[np.float64]  # (images, members, findings)
    member_votes: NDArray[np.bool_]  # (images, members, findings)
    probability: NDArray[np.float64]  # (images, findings)
    present: NDArray[np.bool_]  # (images, findings)


def vote(logits: NDArray[np.float32], findings: Sequence[FindingSpec]) -> Verdict:
    """The majority decides. In a tie, the mean probability must reach the members' mean threshold."""
    table = [[(*voter.calibration, voter.threshold) for voter in finding.voters] for finding in findings]
    slopes, offsets, thresholds = np.array(table).T
    probabilities = sigmoid(slopes * logits + offsets)
    votes = probabilities >= thresholds
    lead = 2 * votes.sum(1) - votes.shape[1]
    mean = probabilities.mean(1)
    return Verdict(probabilities, votes, mean, np.where(lead == 0, mean >= thresholds.mean(0), lead > 0))


def sigmoid(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
