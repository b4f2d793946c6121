"""Scores, baselines and fates of a fitted bridge."""
