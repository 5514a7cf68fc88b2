"""`report.html`: a self-contained offline report of a run, a sweep or a nightly snapshot."""
