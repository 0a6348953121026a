UNITS = []
