"""What every role needs of its process: signals, logs, probes, and a supervisor."""
