"""Spares each interpreter that a test starts the garbage collector's full passes.

They take a third of the time of a program that imports a framework and exits. Young objects are
collected as often as ever, so finalizers still run at awkward moments.
"""

import atexit
import gc

gc.set_threshold(*gc.get_threshold()[:2], 10_000)
atexit.register(gc.freeze)
