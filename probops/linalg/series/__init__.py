"""Covariances of series with a Markov state, on which everything takes linear time."""
