"""Steps per second of wm/QtApp-v0 on the sample application: random clicks, resets, one core."""

import argparse
import json
import os
import time

import gymnasium

import wm  # noqa: F401 (registers the environment)

TARGET = 150


def measure(steps: int) -> dict[str, float]:
    # The application's processes inherit the affinity, so everything shares the one core.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with gymnasium.make(
        "wm/QtApp-v0", factory="wm_sample_app:create_window", cover="wm_sample_app"
    ) as env:
        env.action_space.seed(0)
        resets, reset_seconds, ended = 0, 0.0, True
        start = time.perf_counter()
        for _ in range(steps):
            if ended:
                before = time.perf_counter()
                env.reset()
                reset_seconds += time.perf_counter() - before
                resets += 1
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            ended = terminated or truncated
        seconds = time.perf_counter() - start
    return {
        "steps_per_second": round(steps / seconds, 1),
        "target": TARGET,
        "steps": steps,
        "resets": resets,
        "ms_per_reset": round(1000 * reset_seconds / resets, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--steps", type=int, default=3000, help="clicks to time (default 3000)")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    result = measure(options.steps)
    if options.json:
        print(json.dumps(result))
    else:
        print(
            f"{result['steps_per_second']:.0f} steps per second on one core (target {TARGET}), "
            f"with {result['resets']} resets of {result['ms_per_reset']:.0f} ms"
        )


if __name__ == "__main__":
    main()
