"""Scores that apply to any kind of data, and the search for copies of training samples."""
