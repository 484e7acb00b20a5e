"""Lightning and Hydra: from a data folder to a scored ensemble."""
