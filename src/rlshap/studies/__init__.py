"""One module per question. A study takes its inputs as arguments and returns a Dataset; it neither writes nor draws."""
