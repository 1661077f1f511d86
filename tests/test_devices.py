"""A GPU that torch lists, but cannot compute on."""

import pytest
import torch

import wm
from wm.compute import devices
from wm.config import layer_of_values, validate
from wm.envs import probe_env
from wm.run.capacity import device_for


@pytest.fixture
def gpus(monkeypatch):
    """For each GPU, whether torch has kernels for it."""
    works, ones = [], torch.ones

    def filled(size, device):
        if device.type == "cuda" and not works[device.index]:
            raise RuntimeError("CUDA error: no kernel image is available\nSearch for it")
        return ones(size)

    monkeypatch.setattr(torch, "ones", filled)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(works))
    devices._automatic.cache_clear()
    yield works
    devices._automatic.cache_clear()


@pytest.mark.parametrize(
    ("works", "chosen"), [([False], "cpu"), ([False, True], "cuda:1"), ([True, True], "cuda")]
)
def test_auto_takes_only_what_works_and_says_why_once(gpus, caplog, works, chosen):
    gpus += works
    assert [str(devices.resolve_device("auto")) for _ in range(2)] == [chosen] * 2
    assert caplog.text.count("cannot compute on cuda:0") == works.count(False)


def test_a_named_gpu_that_does_not_work_is_refused(gpus):
    gpus += [True, False]
    assert str(devices.resolve_device("cuda:0")) == "cuda:0"
    for name in ("cuda", "cuda:1"):
        with pytest.raises(wm.BadInput, match=r"on cuda:1: .* is available\. Install"):
            devices.resolve_device(name)


@pytest.mark.parametrize(
    ("method", "env", "asked", "chosen"),
    [
        ("agent", "Pendulum-v1", "auto", "cpu"),
        ("agent", "Pendulum-v1", "cuda", "cuda"),
        ("agent", "wm/Dodge-v0", "auto", "cuda"),
        ("paper", "Pendulum-v1", "auto", "cuda"),
    ],
)
def test_auto_keeps_the_agent_on_the_cpu_for_vectors(gpus, method, env, asked, chosen):
    gpus += [True]
    config = validate(layer_of_values({"method": method, "env.id": env, "device": asked}, ""))
    assert device_for(config, probe_env(config.env, config.collect)).type == chosen
