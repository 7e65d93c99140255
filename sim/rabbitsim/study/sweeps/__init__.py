"""One scenario over many settings and seeds, on local cores or a cluster."""
