"""Writes policies as SavedModels, loads them, and converts them to TFLite and ONNX."""
