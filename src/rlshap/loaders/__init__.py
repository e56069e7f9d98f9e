"""From a file, a module or a function to an Agent, with one loader per format."""
