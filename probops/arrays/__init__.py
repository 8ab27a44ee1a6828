"""Input, dtypes and devices, and array routines that behave alike on NumPy and CuPy."""
