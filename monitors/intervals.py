"""95% intervals."""

import numpy as np
from scipy.special import betaincinv

from detmon.monitors.arrays import ratio
from detmon.monitors.records import Floats

Z_95 = 1.959963984540054
_TAIL = 0.025
_PSEUDO_ERROR = 0.25


def wilson(hits: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """The interval of a plain share.

    >>> [float(bound.round(3)[0]) for bound in wilson(np.array([0.0]), np.array([20.0]))]
    [0.0, 0.161]
    """
    centre = hits + Z_95**2 / 2
    half = Z_95 * np.sqrt(ratio(hits * (trials - hits), trials) + Z_95**2 / 4)
    low, high = (centre - half) / (trials + Z_95**2), (centre + half) / (trials + Z_95**2)
    return np.where((hits == 0) & (trials > 0), 0, low), np.where((hits == trials) & (trials > 0), 1, high)


def auc_interval(auc: Floats, se: Floats, fewest: Floats, tail: float = _TAIL) -> tuple[Floats, Floats]:
    """Beta bounds with DeLong's variance. `fewest` is the size of the smaller class.

    Near 1 the variance that a sample shows is too small just when its AUC is too high, so each bound is
    taken as if a quarter of one more item had been ranked wholly against it.
    """
    return _auc_floor(auc, se, fewest, tail), 1 - _auc_floor(1 - auc, se, fewest, tail)


def _auc_floor(auc: Floats, se: Floats, fewest: Floats, tail: float) -> Floats:
    size = fewest + _PSEUDO_ERROR
    mean = auc * fewest / size
    spread = np.where(np.isnan(se), ratio(auc * (1 - auc), fewest + 1), se**2)
    strength = np.maximum(ratio(mean * (1 - mean), spread + _PSEUDO_ERROR * (auc / size) ** 2) - 1, 1)
    floor = betaincinv(mean * strength, (1 - mean) * strength, tail)
    return np.where(auc == 0, 0, np.minimum(floor, auc))
