"""Knows ONNX, not processes."""
