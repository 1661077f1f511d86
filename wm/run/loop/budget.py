"""The most real steps that each part of a loop can take, and the checks before it starts."""

from wm.config import Config
from wm.envs import Interface, probe_env
from wm.envs.objects import for_workers
from wm.errors import BadInput
from wm.pool import Pool
from wm.run.loop.evaluator import CLIP_STEPS, filmed, validation_steps, variants_of
from wm.run.objectives import most_real_steps


def most_for_validation(config: Config, interface: Interface, number: int) -> int:
    loop, limit = config.loop, interface.time_limit
    clip = min(CLIP_STEPS, limit) if filmed(loop, number) else 0
    episodes = loop.validation_episodes * (1 + len(variants_of(config)))
    return episodes * validation_steps(loop, interface) + clip


def most_for_round(config: Config, interface: Interface, number: int) -> int:
    evolution = most_real_steps(config.controller, config.loop.generations, interface)
    return config.loop.round_steps + evolution + most_for_validation(config, interface, number)


def check_loop(config: Config, pool: Pool, interface: Interface, test: int) -> None:
    """`test` steps of the budget are kept for the final test."""
    loop, controller = config.loop, config.controller
    first = most_real_steps(controller, controller.max_generations, interface)
    first += config.collect.steps + test
    first += 0 if loop.validation_share else most_for_validation(config, interface, 0)
    if (needed := first + most_for_round(config, interface, 1)) > loop.limits.steps:
        beside = "their validation and the test" if test else "their validation"
        raise BadInput(
            f"is {loop.max_steps:,}, but the prefill of {config.collect.steps:,} steps and one "
            f"round, with {beside}, can take {needed:,}. Raise it, or lower loop.prefill_steps, "
            "loop.round_steps, loop.validation_episodes or env.time_limit",
            "loop.max_steps",
        )
    if loop.store_steps and loop.store_steps < (least := config.collect.steps + loop.round_steps):
        message = f"should hold the prefill and one round: {least:,} steps"
        raise BadInput(message, "loop.store_steps")
    for key in ("target_return", "variants"):
        if getattr(loop, key) not in (None, []) and not loop.validation_episodes:
            raise BadInput("needs loop.validation_episodes above 0", f"loop.{key}")
    for name, variant in variants_of(config).items():
        try:
            other = pool.result(pool.submit(probe_env, for_workers(variant), config.collect))
        except BadInput as error:
            raise BadInput(f"{name}: {error}", "loop.variants") from None
        if not other.fits(interface):
            raise BadInput(f"{name} changes the environment's spaces", "loop.variants")
