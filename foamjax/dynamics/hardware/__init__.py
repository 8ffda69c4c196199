"""What a real circuit adds to the equations. Each effect is a term of a `Network`."""
