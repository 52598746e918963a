"""What `import distrl` offers. In the caller's process, nothing here loads TensorFlow."""
