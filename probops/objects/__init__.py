"""What distributions, bijectors and operators share: parameters, parts and the call path."""
