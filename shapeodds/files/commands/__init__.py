"""Each command as a function on paths: read, analyse, write."""
