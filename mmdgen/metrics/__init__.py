"""Scores for generators, each beside what held-out real data scores, and the search for copies."""
