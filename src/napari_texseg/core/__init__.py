"""Data types and utilities that all layers share."""
