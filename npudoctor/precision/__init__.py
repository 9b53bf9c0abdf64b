"""FP16: emulating it on a CPU, naming the nodes that it harms, and repairing them. docs/fp16.md has the method."""
