"""Supervised classes from annotations ("hints" in the API), by kernel ridge regression."""
