"""What the assignment's class and script need beyond the formulas: the fast route, checks and bookkeeping."""
