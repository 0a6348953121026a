"""The accelerator: its spec, instructions, memory layouts, registers and model."""
