"""Grouping: from clusters to a hierarchy of classes."""
