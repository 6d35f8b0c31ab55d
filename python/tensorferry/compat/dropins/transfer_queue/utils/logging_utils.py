"""Loggers that obey `TQ_LOGGING_LEVEL`."""

import logging
import os


def get_logger(name: str | None, default_level: str = "WARNING") -> logging.Logger:
    """The logger called `name`, writing to standard error unless logging is already set up."""
    logger = logging.getLogger(name)
    logger.setLevel(os.environ.get("TQ_LOGGING_LEVEL", default_level).upper())
    if not logger.hasHandlers():
        output = logging.StreamHandler()
        output.formatter = logging.Formatter("%(asctime)s - %(levelname)s - %(name)s - %(message)s")
        logger.addHandler(output)
    return logger
