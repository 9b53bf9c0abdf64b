"""The few values that the command line needs before anything slow is imported."""

DEFAULT_MODEL = "katago:b4c32"
MAX_BOARD = 64
MAX_BATCH = 4096
MAX_INPUT_BYTES = 2**31  # all of a model's inputs together
MAX_FEEDS = 1000
