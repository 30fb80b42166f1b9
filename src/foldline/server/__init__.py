"""The HTTP server around the engine.

`app` builds the bare gateway that `foldline run` uses. `service` adds what `foldline serve` needs: keys, metrics, logs,
the inspector, retention and config reloading. `workers` runs several services behind one socket.
"""
