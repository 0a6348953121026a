"""The parts of the encoder."""
