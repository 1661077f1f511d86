"""Run tasks against state that each worker loads once."""

from wm.pool.base import Pool, Shared, worker_index
from wm.pool.heartbeat import beat, extended_timeout
