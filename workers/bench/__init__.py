"""What `plyfleet bench` measures, and how."""
