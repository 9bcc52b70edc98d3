"""Select the bounded sample of the images that a model is fitted to."""
