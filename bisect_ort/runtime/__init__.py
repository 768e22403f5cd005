"""Knows processes and ONNX Runtime, not graphs."""
