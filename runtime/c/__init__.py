"""The C driver and text generator that an export holds."""
