import time

_POLL_INTERVAL_SECONDS = 0.005


def wait_until(condition, timeout=10):
    """Poll `condition` until it returns a true value. Fail the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
