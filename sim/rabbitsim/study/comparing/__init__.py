"""One scenario under each delay strategy."""
