"""Starts and watches the processes that run models. It knows ONNX Runtime and its providers, but not graphs."""
