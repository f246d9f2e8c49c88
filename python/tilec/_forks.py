"""A fork waits for this lock, so that no child inherits another thread's half-done work."""

import os
import threading

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
