"""One module a question. A study takes its inputs as arguments and returns a Dataset."""
