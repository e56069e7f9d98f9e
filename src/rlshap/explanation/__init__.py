"""Agent + states + background → a Dataset of Shapley values."""
