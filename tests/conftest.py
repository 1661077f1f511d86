import gc
import os
import shutil
import signal

import pytest
from hypothesis import settings

# Tests run side by side, and nothing in them may reach a user's accounts or an outside host.
os.environ.update(
    OMP_NUM_THREADS="1",
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
    COMET_API_KEY="",
    COMET_CONFIG=os.devnull,
    COMET_ERROR_TRACKING_ENABLE="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="file:///dev/null",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    WANDB_ERROR_REPORTING="false",
)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
gc.set_threshold(20_000)  # With this many libraries loaded, each full collection is slow.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")

from support import LEARNS_MATCH, train  # noqa: E402


@pytest.fixture(scope="session")
def pixel_run(tmp_path_factory):
    """A finished run on the pixel game, for reading only."""
    run = tmp_path_factory.mktemp("pixels") / "run"
    train(run)
    return run


@pytest.fixture(scope="session")
def match_run(tmp_path_factory):
    """A run that has learned its task, for reading only."""
    run = tmp_path_factory.mktemp("match") / "run"
    train(run, LEARNS_MATCH)
    return run


@pytest.fixture
def run(pixel_run, tmp_path):
    """A copy of the pixel run, to change."""
    return shutil.copytree(pixel_run, tmp_path / "run")
