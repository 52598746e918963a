"""Shows how a run is going: console output, log files, TensorBoard events and videos."""
