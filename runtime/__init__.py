"""The accelerator's host side: driver, compiler, memory image and cycle model."""
