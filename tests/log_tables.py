"""A small plant's log, and ways to save and read it."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from wm.config.schema import DataConfig
from wm.logs.account import account_of
from wm.logs.sources import digest_of, read_logs

COLUMNS = {"observation": ["temp", "flow"], "action": "valve", "reward": "profit"}
COLUMNS |= {"episode": "batch", "time": "time"}
START = datetime(2025, 3, 30, 22)
ROWS, STEPS = 600, 588


def plant():
    """12 batches of 50 rows, a minute apart. Row n of the frame is row n + 2 of its CSV file."""
    rng, rows = np.random.default_rng(0), []
    for batch in range(12):
        temp, flow = rng.uniform([15, 100], [27, 200])
        for _ in range(50):
            valve, time = rng.random(), START + timedelta(minutes=len(rows))
            rows.append([time, f"B{batch}", temp, flow, valve, -abs(temp - 21), "ok"])
            temp += valve - 0.5 + 0.02 * (21 - temp)
            flow += rng.normal(0, 2)
    names = ["time", "batch", "temp", "flow", "valve", "profit", "note"]
    return pd.DataFrame(rows, columns=names).round(dict.fromkeys(names[2:6], 3))


def saved(folder, content, name="log.csv"):
    (folder / name).write_text(content if isinstance(content, str) else content.to_csv(index=False))
    return str(folder / name)


def logs_of(*sources, **keys):
    return read_logs(sources, DataConfig(**COLUMNS | keys), None)


def account(*sources, **keys):
    """With the notices as one text, and the checksum of the steps."""
    logs = logs_of(*sources, **keys)
    found = account_of(logs)
    assert found["rows"] == found["steps"] + sum(found["left_out"].values())
    return found | {"notices": "\n".join(found["notices"]), "sha256": digest_of(logs)}
