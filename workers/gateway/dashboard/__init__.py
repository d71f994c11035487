"""The pages that people open: the dashboard with its board, and the API page."""
