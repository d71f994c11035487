"""plyfleet's learning beside OpenSpiel's own players."""
