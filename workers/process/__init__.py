"""What every role needs of its process: signals, logs, patience, and a supervisor."""
