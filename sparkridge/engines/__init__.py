"""Two engines answer one question, "what are the loss and gradient sums at these points?", with the same numbers."""
