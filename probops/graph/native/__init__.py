"""The native driver: a whole graph as one function of machine code, for the CPU."""
