"""Exporting a trained policy to ONNX."""
