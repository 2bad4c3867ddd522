"""Every Python that a test starts, however indirectly, imports this and logs its crash."""

import faulthandler
import os

if path := os.environ.get("SYMBOLIZER_CRASH_LOG"):
    faulthandler.enable(os.open(path, os.O_WRONLY | os.O_APPEND))
