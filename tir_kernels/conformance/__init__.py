"""Holds the instruction table to the hardware: checks, recordings and timings of its probes."""
