"""Softmax and elementwise functions by segmented lookup tables."""
