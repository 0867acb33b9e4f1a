"""Scoring a pipeline on annotated examples."""
