"""What `plyfleet predict` needs: rows out of users' files, through the fleet, and into a file."""
