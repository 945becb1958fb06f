"""Deploying a trained policy: sessions, batches, the policy file and ONNX. NumPy only."""
