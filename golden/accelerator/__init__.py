"""The accelerator: its spec, commands, model, driver and cycle model."""
