"""The search loop, the solver interface and the built-in solvers."""
