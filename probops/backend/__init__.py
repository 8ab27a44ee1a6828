"""Input, dtypes, devices, settings, and the conventions that every object follows."""
