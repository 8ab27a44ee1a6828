"""Censored observations, and their likelihood."""
