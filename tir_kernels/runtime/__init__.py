"""Compile, cache, launch."""
