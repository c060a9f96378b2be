"""For whoever runs the app: health, metrics, the state of each worker, and `doctor`."""
