"""What the assignment's class and script need beyond the formulas: engines, step searches and checks."""
