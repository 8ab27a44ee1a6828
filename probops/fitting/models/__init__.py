"""`fit`: one likelihood of any number of parameters, compiled with its gradient."""
