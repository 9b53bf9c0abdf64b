"""Where a model's time goes, and why. docs/tune.md has the method."""
