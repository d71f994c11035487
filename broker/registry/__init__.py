"""What Redis knows of each model: its versions, their weights, and who is working on it."""
