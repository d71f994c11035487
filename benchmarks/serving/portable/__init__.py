"""What runs against either checkout, and so uses only plyfleet's public names."""
