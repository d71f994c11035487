"""What every role needs of its process: signals, logs, probes, patience, and a supervisor."""
