"""The sections of `python -m bench`. Each has one coroutine that takes the context and adds to its report."""
