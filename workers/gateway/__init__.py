"""HTTP in front of the fleet. It keeps no state, so any number of gateways can run."""
