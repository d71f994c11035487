"""Logs: one readable line for each event, on standard error."""

import logging


def configure_logging(level: int = logging.INFO) -> None:
    """Show plyfleet's own events from `level` up, and other libraries' warnings."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    for package in ("broker", "workers"):
        logging.getLogger(package).setLevel(level)
