"""Special functions and random variates, written as formulas so that they serve every target."""
