"""Writing a model as ONNX, and checking it against the original."""
