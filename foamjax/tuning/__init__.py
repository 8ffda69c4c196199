"""Training hyperparameters by gradient."""
