"""Early releases of Python 3.11 and 3.12 can raise SystemError if two threads parse at once (python/cpython#106905).

NumPy parses each array's header. So a trial's thread holds this lock while it parses source, or reads an .npz file.
"""

import threading

PARSER_LOCK = threading.Lock()
