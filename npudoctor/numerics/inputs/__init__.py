"""What to run a graph on: inputs that are made up to resemble data, and those that the user gives."""
