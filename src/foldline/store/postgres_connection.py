"""A PostgreSQL connection that stops waiting for a frozen server. Its kernel still answers, so TCP detects nothing."""

from typing import Any, override

import psycopg
from psycopg.abc import PQGen


class TimeoutConnection(psycopg.Connection[Any]):
    response_timeout_seconds: float | None = None

    @override
    def wait[T](self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        options.setdefault("timeout", self.response_timeout_seconds)
        try:
            return super().wait(gen, *arguments, **options)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()  # the pool discards a closed connection
            raise psycopg.OperationalError(f"PostgreSQL did not answer within {options['timeout']} s") from None
