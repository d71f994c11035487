"""How fast plyfleet serves, beside other servers and against its own targets."""
