"""The stages of Manduchi's method: features, mixture, grouping and labelling."""
