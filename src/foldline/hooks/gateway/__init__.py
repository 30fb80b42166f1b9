"""`foldline setup --gateway`: the hosts' settings, the user service, and starting and checking the gateway."""
