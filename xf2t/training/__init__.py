"""Model training: the dataset and curriculum, the objectives, the optimizers and the `Trainer` loop."""
