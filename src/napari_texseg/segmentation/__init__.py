"""The segmentation method: fitting a model and predicting with it."""
