import numpy as np
import pygame
import pytest
from support import train

import wm
from wm.tools.play import Player, open_window, play


@pytest.fixture(autouse=True)
def window_system():
    pygame.display.init()
    yield
    pygame.quit()


def press(player, name, kind=pygame.KEYDOWN):
    player.handle(pygame.event.Event(kind, key=pygame.key.key_code(name)))


def test_the_dream_pays_for_the_right_action(match_run):
    dream = wm.DreamEnv(match_run, temperature=0.1)
    totals = []
    for offset in (0, 1):
        observation, _ = dream.reset(seed=0)
        steps = []
        for _ in range(20):
            observation, reward, _, truncated, _ = dream.step((observation.argmax() + offset) % 3)
            steps.append((reward, truncated))
        assert [truncated for _, truncated in steps] == [False] * 19 + [True]
        totals.append(sum(reward for reward, _ in steps))
    assert totals == pytest.approx([20, 0], abs=3)


def test_keys_act_change_the_temperature_and_hand_over(match_run):
    player = Player(match_run, 0.3, ["x=2"])
    assert player.action() == [0]
    press(player, "left")
    assert player.action() == [1]
    press(player, "x")
    assert player.action() == [2]
    press(player, "x", pygame.KEYUP)
    assert player.action() == [1]
    press(player, "-")
    assert player.env.temperature == 0.2
    press(player, "c")
    for _ in range(20):
        player.advance()
    assert player.last_return > 15


def test_the_minus_key_never_raises_a_low_temperature(match_run):
    player = Player(match_run, 0.01, [])
    for key in "+--":
        press(player, key)
    assert player.env.temperature == 0.01


def test_the_window_shows_the_dream(pixel_run):
    player = Player(pixel_run, None, [])
    screen, font = open_window(player)
    player.draw(screen, font)
    shown = pygame.surfarray.array3d(screen).swapaxes(0, 1)[10:640:20, 10:640:20]
    np.testing.assert_array_equal(shown, player.env.render())
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    play(pixel_run, None, [], 1000)
    assert not pygame.display.get_init()


def test_a_pointer_dream_waits_for_a_click_and_takes_it_where_it_fell(tmp_path):
    train(tmp_path, {"env.id": "toy_envs:Target-v0", "rnn.pointer_grid": [4, 4]}, stage="rnn")
    player = Player(tmp_path, None, [])
    player.advance()
    assert player.steps == 0
    click = pygame.event.Event(pygame.MOUSEBUTTONDOWN, pos=(480, 160), button=1)
    player.handle(click)
    assert list(player.codec.to_env(player.action())) == [12, 4]
    player.handle(click)
    player.advance()
    assert player.steps == 1
