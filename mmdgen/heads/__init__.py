"""Heads: estimators of the witness function of two samples, whose gradient moves one towards the other."""

from mmdgen.heads.base import Head, Witness
from mmdgen.heads.discrete import Discrete
from mmdgen.heads.exact import Exact
from mmdgen.heads.features import FeatureMap
from mmdgen.heads.learned import Learned
from mmdgen.heads.nystrom import Nystrom
from mmdgen.heads.random_features import RandomFeatures, Sobolev
from mmdgen.heads.sinkhorn import Sinkhorn
from mmdgen.heads.whitened import Whitened

__all__ = [
    "Discrete",
    "Exact",
    "FeatureMap",
    "Head",
    "Learned",
    "Nystrom",
    "RandomFeatures",
    "Sinkhorn",
    "Sobolev",
    "Whitened",
    "Witness",
]
