"""A model as one ONNX file, for machines without Python or PyTorch. It needs the `onnx` extra."""
