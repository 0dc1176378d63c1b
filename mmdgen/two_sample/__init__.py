"""A permutation test of whether two samples come from one distribution."""

from mmdgen.two_sample.permutation import TwoSampleResult, two_sample_test

__all__ = ["TwoSampleResult", "two_sample_test"]
