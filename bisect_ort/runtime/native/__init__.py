"""A native library of ONNX Runtime as a runtime: onnxruntime.dll or libonnxruntime.so, driven through its C API."""
