"""The whole of BBAL: buffers, array, FP units, nonlinear unit and control."""
