"""Image classifiers for the 1000 classes of ImageNet."""
