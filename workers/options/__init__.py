"""Each option, declared once, as a field. `--help` imports this, so it needs only typer."""
