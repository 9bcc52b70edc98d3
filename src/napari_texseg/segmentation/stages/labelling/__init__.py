"""Labelling: from cluster posteriors to class posteriors and labels."""
