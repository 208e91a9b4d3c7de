"""The learned stream on disk, as lossless images at the model's resolution, so that it can be learned again."""
