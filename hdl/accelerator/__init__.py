"""The whole of BBAL as a chip: two engines, their buffers, a bus master and registers."""
