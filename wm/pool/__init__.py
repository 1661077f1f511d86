"""Run tasks against state that each worker loads once."""

from wm.pool.base import Pool, Shared
from wm.pool.heartbeat import beat, patience

__all__ = ["Pool", "Shared", "beat", "patience"]
