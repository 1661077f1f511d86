import numpy as np
import pytest
import torch
from torch import distributions

from wm.compute.adam import Adam, one_cycle
from wm.compute.devices import on_device, resolve_device
from wm.config.schema import RnnConfig, VaeConfig
from wm.errors import BadInput
from wm.models.actions import ActionShape
from wm.models.controller import Controllers, ControllerShape
from wm.models.dynamics import State
from wm.models.mixture import Mixture
from wm.models.rnn import Lstm, MdnRnn, RnnShape
from wm.models.vae import Vae, VaeShape, colour
from wm.models.weights import arrays_of, fill
from wm.paper.fit import Training, gradient_step
from wm.paper.pointer.model import Grid, PointerRnnShape

ACTIONS = [ActionShape(2), ActionShape(2, (3, 2)), Grid(2, (), (3, 4))]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["meta", pytest.param("cuda", marks=needs_cuda)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rnn_of(action):
    return (PointerRnnShape if isinstance(action, Grid) else RnnShape)(5, action, 12, 3).build()


def reference(mixture, temperature=1.0):
    logits, mean = mixture.logits / temperature, mixture.mean
    std = mixture.log_std.exp() * temperature**0.5
    if logits.shape[-1] < mean.shape[-1]:
        normals = distributions.Independent(distributions.Normal(mean, std), 1)
        return distributions.MixtureSameFamily(
            distributions.Categorical(logits=logits[..., 0]), normals
        )
    choice, normals = (
        distributions.Categorical(logits=logits.mT),
        distributions.Normal(mean.mT, std.mT),
    )
    return distributions.Independent(distributions.MixtureSameFamily(choice, normals), 1)


@pytest.mark.parametrize("draws", [1, 6])
@pytest.mark.parametrize("temperature", [0.3, 1.0, 2.0])
def test_the_likelihood_is_that_of_torch_distributions(draws, temperature):
    mixture = Mixture(torch.randn(7, 4, draws), torch.randn(7, 4, 6), torch.randn(7, 4, 6))
    z = 3 * torch.randn(7, 6)
    expected = reference(mixture, temperature).log_prob(z)
    torch.testing.assert_close(mixture.at(temperature).log_prob(z), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("draws", [1, 2])
@pytest.mark.parametrize("temperature", [0.3, 1.0, 2.0])
def test_samples_follow_the_likelihood(draws, temperature):
    means = torch.tensor([[-2.0, 2.0], [0.5, -1.0], [2.5, 0.0]])
    mixture = Mixture(torch.randn(3, draws), means, torch.randn(3, 2) / 4 - 0.7).at(temperature)
    count = 200_000
    gumbel = -torch.empty(count, 3, draws).exponential_().log()
    samples = Mixture(*(x.expand(count, -1, -1) for x in mixture)).sample(
        gumbel, torch.randn(count, 2)
    )
    fine = torch.linspace(-6, 6, 601)[:-1] + 0.01
    density = mixture.log_prob(torch.cartesian_prod(fine, fine)).exp().view(12, 50, 12, 50)
    seen, _, _ = np.histogram2d(*samples.T.numpy(), bins=12, range=[[-6, 6]] * 2)
    np.testing.assert_allclose(seen / count, density.sum((1, 3)) * 0.02**2, atol=0.004)


@pytest.mark.parametrize("rows", [4, 700])
@torch.no_grad()
def test_a_step_of_the_lstm_equals_its_sequence_form(rows):
    """A large batch takes another library's product."""
    lstm, x = Lstm(7, 12, batch_first=True), 3 * torch.randn(rows, 9, 7)
    h, cell = torch.randn(2, rows, 12)
    every_h, (_, last_cell) = lstm(x, (h[None], cell[None]))
    for t in range(9):
        h, cell = lstm.step(x[:, t], h, cell)
        torch.testing.assert_close(h, every_h[:, t])
    torch.testing.assert_close(cell, last_cell[0])


@pytest.mark.parametrize("action", ACTIONS)
def test_stepping_the_rnn_equals_running_the_sequence(action):
    rnn = rnn_of(action)
    z, actions = torch.randn(4, 9, 5), torch.randint(2, (4, 9, 2)).float()
    whole, memory = rnn(z, actions, rnn.blank(4)), rnn.blank(4)
    for t in range(9):
        step = rnn(z[:, t : t + 1], actions[:, t : t + 1], memory)
        memory = rnn.observe(State(z[:, t], *memory), actions[:, t])
        ours, theirs = ([*p.next_latent, p.rewards, p.end_logit] for p in (step, whole))
        for one, all_steps in zip(ours, theirs, strict=True):
            torch.testing.assert_close(one[:, 0], all_steps[:, t])
    torch.testing.assert_close(memory, rnn.remember(z, actions, rnn.blank(4))[1])


def rnn_batch():
    flags = {name: np.zeros((3, 4), np.float32) for name in ("reward", "ended", "changed")}
    z = np.random.default_rng(0).standard_normal((3, 5, 5), np.float32)
    return flags | {"z": z, "action": np.zeros((3, 4, 2), np.float32), "valid": flags["ended"] + 1}


def test_masked_steps_and_the_frame_after_an_ending_are_no_targets():
    rnn = MdnRnn(RnnShape(5, ACTIONS[0], 12, 3))
    batch = {name: torch.tensor(x) for name, x in rnn_batch().items()}
    batch["ended"][:, 1], batch["valid"][:, 2:] = 1, 0
    before = rnn.losses(batch, 1, 1)
    batch["z"][:, 2:] += 9
    batch["reward"][:, 2:] += 9
    torch.testing.assert_close(rnn.losses(batch, 1, 1), before)


@pytest.mark.parametrize("image", [(16, 64, 3), (37, 21, 1), (8, 8, 7)])
def test_the_vae_gives_back_frames_of_the_same_shape(image):
    vae = Vae(VaeShape(image, 3, 4, 2, (4, 8, 8), 2, 16))
    seen = {"image": torch.randint(256, (5, *image)).byte(), "vector": torch.randn(5, 3)}
    vae.calibrate(seen, 0.5)
    mean, std = vae.encode(seen)
    assert mean.shape == std.shape == (5, 6)
    assert {k: (x.shape, x.dtype) for k, x in vae.decode(mean).items()} == {
        k: (x.shape, x.dtype) for k, x in seen.items()
    }


@pytest.mark.parametrize("image", [(16, 64, 3), (37, 21, 1), (8, 8, 7)])
def test_the_error_of_patches_is_that_of_their_pixels(image):
    part = Vae(VaeShape(image, 0, 4, 0, (4, 8, 8), 2, 16)).image
    images, z = torch.randint(256, (5, *image)).byte(), 30 * torch.randn(5, 4)
    part.calibrate(images, 0.5)
    made = part.decoder(z)[..., : image[0], : image[1]].permute(0, 2, 3, 1)
    errors = (made - part._scaled(images)).square().sum(-1)
    expected = (errors * part.colour_weights[colour(images)]).sum() / 5
    torch.testing.assert_close(error := part.error(z, images), expected, rtol=1e-5, atol=0)
    slopes = (torch.autograd.grad(x, list(part.decoder.parameters())) for x in (error, expected))
    torch.testing.assert_close(*slopes, rtol=1e-3, atol=1e-3)


def test_the_kl_term_its_weight_and_free_bits():
    vae = Vae(VaeShape((8, 8, 3), 0, 4, 0, (4,), 4, 16))
    batch = {"image": torch.randint(256, (5, 8, 8, 3)).byte(), "noise": torch.randn(5, 4)}
    posterior = distributions.Normal(*vae.encode(batch))
    kl = distributions.kl_divergence(posterior, distributions.Normal(0, 1)).sum(1).mean()
    losses = vae.losses(batch, 300, 0)
    torch.testing.assert_close(losses["loss"], losses["reconstruction"] + 300 * kl)
    torch.testing.assert_close(vae.losses(batch, 1, 50)["loss"], losses["reconstruction"] + 4 * 50)


@pytest.mark.parametrize(("power", "ratio"), [(0, 1), (0.5, 63**0.5)])
def test_a_pixel_of_a_rare_colour_weighs_more(power, ratio):
    vae = Vae(VaeShape((8, 8, 3), 0, 4, 0, (4,), 4, 16))
    images = torch.zeros(2, 8, 8, 3, dtype=torch.uint8)
    images[:, 0, 0, 2] = 255
    vae.calibrate({"image": images}, power)
    common, rare = vae.image.colour_weights[[0, 7]]
    assert float(rare / common) == pytest.approx(ratio, rel=1e-3)


def test_the_schedule_rises_then_falls():
    factors = [one_cycle(done) for done in (0, 0.1, 0.55, 1)]
    assert factors == pytest.approx([0.04, 1, 0.5, 0])


def test_a_linear_controller_is_a_matrix_and_a_bias():
    parameters, features = torch.randn(2, 4 * 3 + 3), torch.randn(2, 5, 4)
    actions, _ = Controllers(ControllerShape(4, ActionShape(3)), parameters)(features, None)
    expected = features @ parameters[:, :12].view(2, 4, 3) + parameters[:, None, 12:]
    torch.testing.assert_close(actions, expected.tanh())


def test_sampled_actions_follow_the_logits():
    chances = torch.tensor([0.1, 0.6, 0.3])
    parameters = torch.cat([torch.zeros(3), chances.log()])[None]
    controller = Controllers(ControllerShape(1, ActionShape(1, (3,)), sample=True), parameters)
    actions, _ = controller(torch.zeros(1, 20_000, 1), torch.rand(20_000, 1))
    torch.testing.assert_close(
        actions.long().flatten().bincount() / 20_000, chances, atol=0.01, rtol=0
    )


def test_cells_and_points_agree():
    action = ACTIONS[2]
    assert action.cell(action.point(torch.arange(12))).tolist() == list(range(12))
    assert action.cell(torch.tensor([[-1.0, -1], [1, -1], [-1, 1], [1, 1]])).tolist() == [
        0,
        3,
        8,
        11,
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("action", [None, *ACTIONS])
def test_a_gradient_step_stays_on_its_device(device, action):
    """On the meta device, a tensor left on the CPU or a wait for a value is an error."""
    if action:
        model, settings, batch = rnn_of(action), RnnConfig(), rnn_batch()
    else:
        model, settings = Vae(VaeShape((9, 12, 3), 3, 4, 2, (4, 8), 2, 16)), VaeConfig()
        batch = {"image": np.zeros((3, 9, 12, 3), np.uint8), "vector": np.zeros((3, 3), np.float32)}
        batch["noise"] = np.zeros((3, 6), np.float32)
    model.to(device)
    training = Training(model, settings, None, None, lambda b, _: model.losses(b, 1, 1), 0, 1.0)
    optimiser = Adam(model, 0.1)
    steps = [
        gradient_step(training, optimiser, b, 0.5)
        for b in on_device([batch] * 6, torch.device(device))
    ]
    assert [step["loss"].device.type for step in steps] == [device] * 6
    assert {parameter.device.type for parameter in model.parameters()} == {device}


def test_weights_of_another_form_get_a_message():
    arrays = arrays_of(rnn_of(ACTIONS[0]))
    for other in ({"keep": arrays["keep"]}, arrays | {"keep": arrays["keep"][:1]}):
        with pytest.raises(BadInput, match=r"do not fit this version of wm: (Missing|size mis)"):
            fill(rnn_of(ACTIONS[0]), other)


def test_a_missing_device_is_an_error():
    with pytest.raises(BadInput, match="cuda:99 is not available"):
        resolve_device("cuda:99")
    assert resolve_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")


def test_our_optimiser_steps_as_torchs_does():
    models = [torch.nn.Linear(3, 2) for _ in range(2)]
    models[1].load_state_dict(models[0].state_dict())
    ours, theirs = (
        Adam(models[0], 0.1),
        torch.optim.AdamW(models[1].parameters(), 0.1, weight_decay=0.1),
    )
    for inputs in torch.randn(5, 4, 3):
        for model in models:
            model(inputs).square().sum().backward()
        ours.step(0.1)
        theirs.step()
        theirs.zero_grad()
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


def test_the_repeating_baseline_is_the_best_gaussian_around_the_shrunk_last_latent():
    """For z' = 0.6 z + 0.8 noise, plain repeating would lose 0.11 nats more for each latent."""
    z = torch.randn(4000, 2, 5)
    z[:, 1] = 0.6 * z[:, 0] + 0.8 * z[:, 1]
    batch = dict.fromkeys(["reward", "ended"], torch.zeros(4000, 1))
    batch |= {"z": z, "action": torch.zeros(4000, 1, 2), "valid": torch.ones(4000, 1)}
    baseline = rnn_of(ACTIONS[0]).baselines(batch)["latent_baseline"]
    assert float(baseline) / 5 == pytest.approx(
        float(distributions.Normal(0, 0.8).entropy()), abs=0.02
    )
