"""A unit as a folder that a hardware team can take away, and test with no Python."""
