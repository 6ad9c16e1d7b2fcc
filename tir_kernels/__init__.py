"""Tensor-core matmuls from plain TVMScript loops."""
