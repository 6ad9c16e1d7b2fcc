"""What the hardware does: the instruction table and the PTX primitives."""
