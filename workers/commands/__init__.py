"""The command line: a file for each family of commands. Heavy imports wait for their use."""
