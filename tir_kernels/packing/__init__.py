"""Operands narrower than a byte, packed along K in 32-bit words."""
