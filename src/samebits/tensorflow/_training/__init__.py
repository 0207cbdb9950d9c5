"""`wrap(model, train=True)`: Keras's own `fit` loop, on our steps, batches, draws and initial weights."""
