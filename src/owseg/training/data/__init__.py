"""From annotated photos to batches."""
