"""Spiking networks from end to end: fitted devices, scored students and their energy."""
