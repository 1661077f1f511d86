"""Run tasks against state that each worker loads once."""

from wm.pool.base import Pool, Shared
from wm.pool.heartbeat import beat, patience
from wm.pool.seat import seat

__all__ = ["Pool", "Shared", "beat", "patience", "seat"]
