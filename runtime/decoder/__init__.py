"""Compiles a language model into a memory image and programs, and runs them."""
