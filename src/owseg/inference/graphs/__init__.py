"""Running a model with ONNX Runtime, which needs no torch."""
