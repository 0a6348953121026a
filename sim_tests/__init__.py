"""The simulation harness and the tests."""
