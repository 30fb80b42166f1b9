"""`foldline run`: a child process, and gateways that run for as long as it does."""
