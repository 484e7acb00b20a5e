"""The classifiers of an ensemble."""
