"""The distribution of a bijector's image."""
