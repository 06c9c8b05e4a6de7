"""The PostgreSQL store, which workers on many machines share.

database      runs each read and write, again after a lost connection, and within a deadline
connections   borrows one, and runs statements on it
format        brings the tables up to date
notifier      LISTEN and NOTIFY
"""

from .database import Postgres

__all__ = ["Postgres"]
