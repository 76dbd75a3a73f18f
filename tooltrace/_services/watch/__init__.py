"""`tooltrace watch`: tells people when a problem opens, and when it ends."""
