"""Code shared by the APIs whose items have a `role` and `content`, and whose blocks and events have a `type`."""
