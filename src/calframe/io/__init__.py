"""Paths to LazyFrames, and safe writes."""
