"""Quantizing a whole model well: statistics of its inputs, and a format for each of its matrices.

The command and lowbit.torch share this, so nothing here needs PyTorch.
"""
