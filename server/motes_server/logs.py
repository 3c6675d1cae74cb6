"""The server's log. Each line names the request that it is about."""

import contextvars
import logging
import secrets

request_id = contextvars.ContextVar("request_id", default="-")


def new_request_id() -> str:
    return secrets.token_hex(6)


def _with_request_id(record: logging.LogRecord) -> bool:
    record.request_id = request_id.get()
    return True


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_with_request_id)
    handler.setFormatter(
        logging.Formatter("%(levelname)s %(asctime)s [%(request_id)s] %(message)s")
    )
    logger = logging.getLogger("motes")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
