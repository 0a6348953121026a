"""The nonlinear unit and its stages."""
