"""A key that is set and cannot have an effect is named."""

import pytest
from support import command

from wm.config import layer_of_values
from wm.config.loading import preset_names
from wm.envs import probe_env
from wm.run.idle_keys import warn_of_idle_keys
from wm.run.request import make_request

BOX, REAL = {"env.id": "Pendulum-v1"}, {"controller.objective": "real"}
# A key, its value, the settings that leave it idle, and those under which it acts, if any.
CASES = [
    ("workers", 3, {"debug": True}, {}),
    ("worker_timeout", 3, {"debug": True}, {}),
    ("ray", "local", {"debug": True}, {}),
    ("collect.hold", 9, BOX, {}),
    ("collect.correlation", 0.1, {}, BOX),
    ("collect.task_steps", 100, {"env.time_limit": 2000}, {}),
    ("rnn.sequence_length", 64, {"env.time_limit": 20}, {}),
    ("loop.lag", 0, {"loop": True, "loop.max_rounds": 1}, {"loop": True}),
    ("controller.foresight_every", 20, {"controller.max_generations": 12}, {}),
    ("collect.patience", 300, {}, {"env.time_limit": 400}),
    ("collect.steps", 900, {"loop": True, "loop.prefill_steps": 700}, {"loop": True}),
    ("vae.channels", [8], BOX, {}),
    ("vae.patch", 2, BOX, {}),
    ("vae.rare_colour_power", 0, BOX, {}),
    ("vae.free_bits", 1, {"vae.kl_weight": 0}, {}),
    ("vae.kl_warmup", 1, {"vae.kl_weight": 0}, {}),
    ("rnn.shared_components", True, {"rnn.number_of_gaussians": 1}, {}),
    ("rnn.forecast_batches", 3, {}, {"rnn.forecasts": [2]}),
    ("controller.trust", 2, {}, {"rnn.pointer_grid": [4, 4]}),
    ("controller.sample_actions", True, BOX, {}),
    ("controller.sigma", 3, {}, BOX),
    ("controller.largest_lead", 9, {}, None),
    ("controller.learning_rate", 1, {}, None),
    ("rnn.value_batches", 3, {}, None),
    ("vae.batches", 3, BOX | {"vae.form": "auto"}, {"vae.form": "auto"}),
    ("controller.warmup", 3, {"controller.start": "episode_start"}, {}),
    ("controller.time_limit", 3, REAL, {}),
    ("controller.temperature", 3, REAL, {}),
    ("controller.stop_when_total_reward_exceeded", True, REAL, {}),
    ("controller.start", "episode_start", REAL, {}),
    ("controller.candidates_per_task", 3, REAL, {}),
    ("controller.diagonal_above", 3, {"controller.optimiser": "a:B"}, {}),
    ("controller.foresight_every", 150, {}, {"controller.max_generations": 151}),
    ("controller.validation_candidates", 3, {"controller.validation_episodes": 0}, {}),
    ("controller.validation_episodes", 3, {"loop": True}, {}),
    ("loop.max_steps", 10**6, {}, {"loop": True}),
    ("loop.environments", 2, {"loop": True, "loop.round_steps": 500}, {"loop": True}),
    ("evaluation.episodes", 3, {"evaluation.amount": 7}, {}),
    ("logging.project", "mine", {"logging.comet": "off"}, {"logging.wandb": "offline"}),
]


def warnings(caplog, source, overrides=None, loop=False, debug=False):
    layer = layer_of_values(overrides or {}, "--set")
    request = make_request(source, layer, command="loop" if loop else None, debug=debug)
    caplog.clear()
    warn_of_idle_keys(request, probe_env(request.config.env, request.config.collect))
    return caplog.text


@pytest.mark.parametrize(("key", "value", "idle", "acting"), CASES, ids=[c[0] for c in CASES])
def test_a_key_is_named_only_where_it_is_idle(caplog, key, value, idle, acting):
    def warned(settings):
        flags = {name: settings[name] for name in ("loop", "debug") if name in settings}
        written = {k: v for k, v in settings.items() if k not in flags} | {key: value}
        return f" {key}: no effect" in warnings(caplog, written, **flags)

    assert warned(idle)
    assert acting is None or not warned(acting)


def test_presets_and_defaults_are_not_blamed_on_the_user(caplog):
    assert "pendulum" in preset_names()
    assert not warnings(caplog, "pendulum", {"collect.hold": 4, "env.id": "CartPole-v1"})


def test_the_command_line_shows_the_warning(tmp_path):
    _, err = command("check", "-c", "smoke", "--set", "controller.trust=2", "--debug", cwd=tmp_path)
    assert "Warning: controller.trust: no effect without rnn.pointer_grid" in err
