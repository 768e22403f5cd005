"""onnxruntime-web as a runtime: a page on loopback does the trials, each worker of the protocol being a Web Worker."""
