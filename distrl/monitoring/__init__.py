"""What people watch: the console, logs and TensorBoard."""
