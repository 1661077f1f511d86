"""Every config key, with its default, range and meaning. The reference is generated from here."""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue
from pydantic.fields import FieldInfo


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _device(value: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", value):
        raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
    return value


def _workers(value: Any) -> Any:
    if value != "auto" and not (re.fullmatch(r"\d{1,4}(\.0)?", str(value)) and float(value) >= 1):
        raise ValueError("should be auto or a whole number from 1 to 9999")
    return value


def _ray(value: str) -> str:
    port = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", value, re.ASCII)
    if value != "local" and not (port and 0 < int(port[2]) < 2**16):
        raise ValueError("should be local, or the HOST:PORT of a Ray cluster's head")
    return value


def _encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError("should name a text encoding, such as utf-8, cp1252 or utf-16") from None
    return value


def _optimiser(value: str) -> str:
    if not re.fullmatch(r"cma|low_rank|[\w.]+:[\w.]+", value):
        raise ValueError("should be cma, low_rank or module:Class")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _menu(value: list[list[float]]) -> list[list[float]]:
    if len(value) == 1 or len(set(map(tuple, value))) < len(value):
        raise ValueError("should be two or more different actions")
    return value


def _mirror(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        raise ValueError("should list what each action becomes, such as [0, 2, 1], or be []")
    return value


def _swaps(value: list[int]) -> list[int]:
    if any(other >= len(value) or value[other] != own for own, other in enumerate(value)):
        raise ValueError("should swap actions in pairs, counted from 0, such as [0, 2, 1]")
    return value


def _crop(value: list[int]) -> list[int]:
    if value[0] >= value[1] or value[2] >= value[3]:
        raise ValueError("should be [top, bottom, left, right], with top < bottom and left < right")
    return value


def _range(value: list[float]) -> list[float]:
    if value[0] >= value[1]:
        raise ValueError("should be [low, high], with low < high")
    return value


def _shares(value: Any) -> Any:
    shares = isinstance(value, list) and [type(x) in (int, float) and 0 <= x <= 1 for x in value]
    if shares not in (False, [True, True]):
        raise ValueError("should be a number from 0 to 1, or [from, to] of two such")
    return value


def _pairs(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and type(value[0]) is not list else value


def _reading(value: Any) -> Any:
    numbers = isinstance(value, list) and [type(x) in (int, float) for x in value] == [True, True]
    if not (value in ("vector", "image", "angle", "ignore") or (numbers and value[0] < value[1])):
        raise ValueError("should be vector, image, angle, ignore, or [low, high] with low < high")
    return value


def _pairs_as_text(value: Any) -> Any:
    """A column's name may hold dots, which a mapping's key could not."""
    return [f"{name}={x}" for name, x in value.items()] if isinstance(value, dict) else value


def _wrapper(value: Any) -> Any:
    named = isinstance(value, dict) and [isinstance(x, dict | None) for x in value.values()] == [
        True
    ]
    if not (isinstance(value, str) or named):
        raise ValueError("each wrapper should be a name, or {name: {argument: value}}")
    return value


_OFF = BeforeValidator(lambda value: None if value is False else value)
_BLANK = BeforeValidator(lambda value: [] if value is None else value)
_NUMBER = BeforeValidator(_not_a_flag)
Whole = Annotated[int, Field(ge=0, le=10**12), _NUMBER]
Swaps = Annotated[list[Whole], AfterValidator(_swaps)]
Count = Annotated[int, Field(ge=1, le=10**12), _NUMBER]
Size = Annotated[int, Field(ge=1, le=16384), _NUMBER]
Seed = Annotated[int, Field(ge=0, lt=2**64), _NUMBER]
Real = Annotated[float, _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
Weight = Annotated[float, Field(ge=0), _NUMBER]
Share = Annotated[float, Field(ge=0, le=1), _NUMBER]
Pair = Annotated[list[Size], Field(min_length=2, max_length=2)]
Crop = Annotated[list[Whole], Field(min_length=4, max_length=4), AfterValidator(_crop)]
Action = Annotated[list[Real], BeforeValidator(_listed)]
Menu = Annotated[list[Action], Field(max_length=1024), AfterValidator(_menu), _BLANK]
Schedule = Literal["one_cycle", "constant"]
Range = Annotated[list[Real], Field(min_length=2, max_length=2), AfterValidator(_range)]
Names = Annotated[list[str], Field(max_length=8192), BeforeValidator(_listed), _BLANK]
Reading = Annotated[
    Literal["vector", "image", "angle", "ignore"] | Range, BeforeValidator(_reading)
]
Mirror = Annotated[Swaps, BeforeValidator(_mirror), _BLANK]
Exploration = Annotated[Share | list[Share], BeforeValidator(_shares)]
OptimiserName = Annotated[str, AfterValidator(_optimiser)]
Wrapper = Annotated[str | dict[str, dict[str, JsonValue] | None], BeforeValidator(_wrapper)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )

    def changed(self, **values: Any) -> Self:
        """A copy with other values. A dict for a section changes those keys of it."""
        for name, value in values.items():
            if isinstance(section := getattr(self, name), Section) and isinstance(value, dict):
                values[name] = section.changed(**value)
        return self.model_copy(update=values)


class EnvConfig(Section):
    id: str = "wm/Dodge-v0"
    """A Gymnasium id; `module:Id-v0`, which imports the module first; `module:callable`; or
    `none`, to learn from `data` alone."""
    kwargs: dict[str, JsonValue] = {}
    """Arguments for `gymnasium.make`, or for the callable."""
    wrappers: Annotated[list[Wrapper], _BLANK] = []
    """Applied in order. Each is a name in `gymnasium.wrappers` or `module:callable`, alone or with
    arguments: `[TimeAwareObservation, {FrameStackObservation: {stack_size: 2}}]`."""
    single_instance: bool = False
    """Keep exactly one environment open at any time. It sets `workers` and `loop.environments` to
    1."""
    read: dict[str, Reading] = {}
    """How to read an entry of the observation, by the name that `wm check` shows: `vector`,
    `image`, `[low, high]` for an image of that range, `angle` for radians, or `ignore`, which also
    serves for `action_mask`. `NAME/2: angle` names one number of an entry, counted from 0. Empty:
    decide from the space and from first observations; no number is then an angle."""
    actions: Menu = []
    """The only actions to choose from, each a number or a flat list of numbers. Exploration and the
    controller then treat them as Discrete ones. Empty: the whole action space."""
    action_repeat: Count = 1
    """Calls of `step` for each decision."""
    time_limit: Count | None = None
    """Calls of `step` after which an episode is cut. Empty: the environment's limit, else 1000."""
    observation_key: str | None = None
    """Use only this entry of a Dict observation."""
    render: bool = False
    """Observe rendered frames in place of the environment's observations."""
    crop: Crop | None = None
    """`[top, bottom, left, right]`: the pixels of an image to keep."""
    resize: Pair | None = None
    """`[height, width]` after the crop. Empty: shrink until the longer side is at most 64."""


class DataConfig(Section):
    sources: Annotated[list[str], BeforeValidator(_listed), _BLANK] = []
    """Episodes to start from, which count towards `collect.steps`: runs; CSV, Parquet, `.npz` or
    HDF5 files, workbooks, or folders of them; Minari datasets."""
    observation: Names = []
    """A table's columns that hold the observation."""
    action: Names = []
    """Those that hold the action taken on it."""
    reward: str | None = None
    """The one that holds the reward that followed."""
    reward_function: str | None = None
    """In its place: `module:function` of an observation, an action and the next observation."""
    episode: str | None = None
    """The column that names each row's episode. Empty: a file is one episode."""
    time: str | None = None
    """The column of times. A gap of over one and a half usual intervals splits an episode."""
    termination: str | None = None
    """The column that is true, or not 0, where the row's action ended its episode."""
    action_bounds: Annotated[list[Range], BeforeValidator(_pairs), _BLANK] = []
    """Without an environment: `[low, high]` for all actions, or a list of such. Empty: the logged
    range, and a choice for a column of up to 12 neighbouring whole numbers."""
    angles: Names = []
    """The observation's columns that are angles in radians. For arrays: places, counted from 0."""
    trusted: Names = []
    """Columns whose every number is true, however much it looks like a sentinel or a fault. For
    arrays: `observations[3]`, or all of `observations`, `actions` or `rewards`."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """Of CSV files: any codec of Python's, such as `cp1252`, `utf-16` or `shift_jis`."""
    sha256: str | None = None
    """Set by `wm`: the checksum of the logs' steps. A run is out of date when they change."""


class PlantConfig(Section):
    external: Names = []
    """Observations that no action affects, such as set points, weather and prices. Dreams replay
    them from the data. A name is a column's, or an entry's as in `env.read`."""
    limits: Names = []
    """Bounds on observations that come before any reward, such as `temp<=332` or `20<=temp<=24`."""
    cost_is_limit: bool = True
    """A step whose `info["cost"]` is above 0 has broken a limit."""
    max_change: Annotated[Names, BeforeValidator(_pairs_as_text)] = []
    """The most that an action may move in a step, such as `valve=0.5`."""
    baseline: str | None = None
    """The controller in use today: a run, an exported agent, or `module:name` of a function or of
    an object or class with `act` or `predict`. Empty: logs stand for it by a clone of theirs."""
    dithered: bool = False
    """Your word that the unexplained variation of the logged actions was random, or a test signal.
    Without it or a baseline, logs cannot give the verdict `better`."""
    exploration: Share = 0.1
    """With a baseline or a limit: the most noise that real steps get, as a share of half an
    amount's range, or their chance of another choice."""

    @property
    def guarded(self) -> bool:
        """Whether random actuation is out of the question."""
        return bool(self.baseline or self.limits)


class CollectConfig(Section):
    steps: Count = 50_000
    """Calls of `step` to collect. When it changes, the episodes that exist are kept."""
    policy: Literal["auto", "held", "correlated", "uniform", "suggested"] = "auto"
    """How to explore. `auto`: correlated noise for Box actions, held random actions for the rest.
    `suggested`: the environment's `suggest_action(rng)`."""
    hold: Count = 4
    """A held action lasts from 1 to this many decisions."""
    correlation: Share = 0.8
    """The correlation of the noise from one decision to the next."""
    patience: Count | None = None
    """Cut a collected episode, a loop's too, after so many calls of `step` in a row without a
    positive reward. Validation and the test play on. Empty: never."""
    task_steps: Count = 2000
    """Steps in one worker's share, and at least one time limit. The share's last episode is cut."""
    validation_share: Annotated[float, Field(gt=0, le=0.5), _NUMBER] = 0.05
    """The share of episodes held out to validate the models; at least one."""
    mirror: Mirror = []
    """For pictures of a world whose left and right are alike: what each Discrete action becomes in
    a mirror, such as `[0, 2, 1]`. Both models then also learn from mirrored episodes."""
    seed: Seed | None = None
    """This stage's seed. Empty: the top-level seed."""


class VaeConfig(Section):
    form: Literal["vae", "auto"] = "vae"
    """`auto`: an observation of up to 512 numbers is only standardised, and loses nothing. Numbers
    that are named as angles also get their cosines and sines."""
    latent_size: Size | None = None
    """The size of `z`. Empty: 32 for images, plus the length of the vector up to 32."""
    learning_rate: Positive = 3e-3
    """The peak learning rate."""
    schedule: Schedule = "one_cycle"
    """`one_cycle` rises for a tenth of the batches, then falls along a cosine."""
    batches: Count = 2000
    """Gradient steps."""
    batch_size: Size = 32
    """Observations in a batch."""
    channels: Annotated[list[Size], Field(min_length=1, max_length=6)] = [32, 64]
    """Channels of each convolution. The first has stride `patch`, the others stride 2."""
    patch: Size = 4
    """The kernel size and stride of the first convolution."""
    hidden_size: Size = 256
    """The width of the layer next to the latent."""
    kl_weight: Weight = 1.0
    """The weight of the KL term."""
    kl_warmup: Share = 0.1
    """The share of the batches over which the KL weight rises from 0."""
    free_bits: Weight = 0.0
    """KL that each latent dimension may use for free, in nats."""
    rare_colour_power: Share = 0.5
    """A pixel's error is weighted by its colour's frequency to minus this power, which keeps small
    objects. 0: a plain loss."""
    seed: Seed | None = None
    """This stage's seed. Empty: the top-level seed."""


class RnnConfig(Section):
    form: Literal["lstm", "feed_forward", "auto"] = "lstm"
    """For `wm learn` alone: `agent.model`."""
    hidden_size: Size = 128
    """The size of the LSTM's state `h`."""
    number_of_gaussians: Annotated[int, Field(ge=1, le=64), _NUMBER] = 3
    """Mixture components."""
    shared_components: bool = False
    """One component is drawn for the whole latent, not one for each dimension. For worlds that
    jump between distinct screens."""
    pointer_grid: Pair | None = None
    """`[rows, columns]`: treat a Box action of two numbers as a point (x, y) on this grid. The RNN
    learns maps of what pointing at each cell does, and the controller weighs those maps."""
    learning_rate: Positive = 4e-3
    """The peak learning rate."""
    schedule: Schedule = "one_cycle"
    """As `vae.schedule`."""
    batches: Count = 2000
    """Gradient steps."""
    batch_size: Size = 32
    """Windows in a batch."""
    sequence_length: Size = 32
    """Decisions in a window. When no episode is longer, windows are whole episodes."""
    weight_decay: Share = 0.05
    """AdamW's weight decay. More helps where the RNN learns its episodes by heart."""
    reward_weight: Weight = 5.0
    """The weight of the reward loss: squared error in units of the variance, which running and
    final rewards have separately."""
    termination_weight: Weight = 20.0
    """The weight of the termination loss."""
    forecasts: Annotated[list[Size], Field(max_length=16), _BLANK] = []
    """Horizons, in decisions, for discrete actions. The RNN also learns the return that good play
    gets over each. The controller then weighs those forecasts for every action, in place of reading
    `[z, h]`. Empty: none."""
    discount: Annotated[float, Field(gt=0, lt=1), _NUMBER] | Literal["auto"] | None = None
    """For `wm learn` alone: `agent.discount`."""
    pessimism: Weight = 0.0
    """For `wm learn` alone: `agent.pessimism`."""
    value_batches: Count = 150
    """For `wm learn` alone: `agent.critic_updates`."""
    forecast_batches: Count = 500
    """Gradient steps for the forecasts, after the rest of the RNN and in each round of a loop."""
    seed: Seed | None = None
    """This stage's seed. Empty: the top-level seed."""


class ControllerConfig(Section):
    objective: Literal["dream", "real"] = "dream"
    """Where candidates are scored. `real`: each dream below becomes a whole real episode, and its
    steps count in `real_steps`."""
    optimiser: OptimiserName = "cma"
    """`cma`, or a class of your own as `module:Class`."""
    learning_rate: Positive = 0.04
    """For `wm learn` alone: `agent.search_rate`."""
    largest_lead: Positive = 3.0
    """For `wm learn` alone: `agent.largest_lead`."""
    population_size: Annotated[int, Field(ge=2, le=100_000), _NUMBER] = 32
    """Candidates in a generation."""
    sigma: Positive = 0.1
    """The optimiser's first step size."""
    number_of_samples: Size = 16
    """Dreams that score each candidate."""
    number_of_evaluations: Size = 16
    """Fresh dreams that re-score a generation's best and the optimiser's mean."""
    max_generations: Count = 150
    """Generations to run. Raising it extends a finished run."""
    target_return: Real | None = None
    """Stop when a re-scored dream return is above this. Empty: never."""
    time_limit: Annotated[int, Field(ge=1, le=100_000), _NUMBER] = 60
    """Decisions in a dream."""
    temperature: Positive = 1.0
    """Divides the mixture's logits and multiplies its variances."""
    stop_when_total_reward_exceeded: bool = False
    """End a dream once its return reaches 1."""
    hidden_size: Size | None = None
    """The width of a tanh layer in the controller. Empty: linear."""
    look_ahead: bool = False
    """It has no effect. Runs of format 1 name it."""
    sample_actions: bool = False
    """Draw discrete actions and pointer cells from the logits instead of taking the largest."""
    trust: Annotated[float, Field(ge=1), _NUMBER] | None = None
    """With `rnn.pointer_grid`: a dream pays for choosing a cell up to this many times as often as
    the collecting policy would, and nothing beyond, where it has no data. Empty: no limit."""
    start: Literal["recorded", "episode_start"] = "recorded"
    """Dreams begin at any recorded state after a warm-up, or where episodes begin."""
    warmup: Annotated[int, Field(ge=0, le=1000), _NUMBER] = 12
    """Real steps fed to the RNN before a dream from a recorded state."""
    foresight: Annotated[list[Size], Field(max_length=16), _BLANK] = []
    """Horizons, in decisions. Search only mixtures of what `[z, h]` predicts of holding each action
    that long: far fewer numbers, for noisy dreams. Empty: search every weight."""
    foresight_follow: Annotated[int, Field(ge=0, le=100_000), _NUMBER] = 0
    """Decisions for which the current controller plays on after each hold, so that the predictions
    say where it should act otherwise."""
    foresight_every: Count | None = None
    """Every so many generations, predict afresh and start a new search from the last one's mean.
    Empty: predict once."""
    diagonal_above: Whole = 300
    """CMA-ES keeps a diagonal covariance when it searches more numbers than this."""
    candidates_per_task: Count | None = None
    """Candidates stepped as one batch. Empty: about 512 dreams, and two tasks or more, on the CPU;
    on GPUs, an equal share of the population for each."""
    save_every: Count = 10
    """Every so many generations, the mean, averaged over them, is saved as a candidate."""
    validation_candidates: Count = 5
    """Saved candidates, evenly spaced up to the last, that meet the real environment."""
    validation_episodes: Annotated[int, Field(ge=0, le=10**6), _NUMBER] = 10
    """Real episodes for each of them. 0: none, and the last candidate is taken. `wm loop` has
    `loop.validation_episodes` in place of these two keys."""


class Limits(NamedTuple):
    rounds: float
    steps: float
    seconds: float
    target: float


class LoopConfig(Section):
    prefill_steps: Count | None = None
    """Replaces `collect.steps` in `wm loop`: the steps of the exploring policy before round 1."""
    round_steps: Count = 5000
    """Calls of `step` that the actors collect in a round."""
    lag: Annotated[int, Field(ge=0, le=16), _NUMBER] = 1
    """Round k collects with snapshot k - 1 - lag. 0: actors and learner take turns."""
    environments: Annotated[int, Field(ge=1, le=256), _NUMBER] = 4
    """Environments that one actor steps as a batch."""
    exploration: Exploration = 0.2
    """For Box actions, the share of the exploring policy's action that is added as noise. For other
    actions and pointers, the chance that the exploring policy decides instead. With `[from, to]`,
    each episode draws its own."""
    correlation: Share | None = None
    """Replaces `collect.correlation` in that noise. Empty: it is the same."""
    updates_per_step: Positive = 0.1
    """Batches of the RNN for each step that a round collects."""
    vae_updates_per_step: Weight = 0.02
    """The same for the VAE. 0: it stays as it is, and so do the cached latents."""
    learning_rate_factor: Positive = 0.5
    """Multiplies both models' learning rates in a round."""
    generations: Count = 30
    """Generations in a round."""
    half_life: Annotated[float, Field(ge=0.1), _NUMBER] | None = None
    """An episode this many rounds old is drawn half as often as a new one. Empty: as often."""
    surprise: Share = 0.0
    """The episode that the RNN predicts n-th worst is drawn in proportion to n to minus this
    power."""
    store_steps: Count | None = None
    """The oldest rounds' episodes are deleted while the store holds more steps than this. The
    prefill and the newest round always stay. Empty: no cap."""
    validation_episodes: Annotated[int, Field(ge=0, le=10**6), _NUMBER] = 5
    """Real episodes that score each snapshot. 0: none, and the last snapshot is the result."""
    validation_steps: Count | None = None
    """Calls of `step` after which such an episode is cut. Empty: the time limit."""
    validation_share: Annotated[float, Field(gt=0, le=1), _NUMBER] | None = None
    """Validate the last snapshot, and others only while validation stays within this share of the
    real steps. Empty: validate every snapshot."""
    variants: Annotated[list[dict[str, JsonValue]], Field(max_length=16), _BLANK] = []
    """Changes to `env.kwargs`, such as `[{enable_wind: true}]`. Each snapshot is scored on each
    variant too; only the training environment's score chooses the result."""
    clip_every: Whole = 5
    """Film every so many snapshots, if the environment has pictures. 0: none."""
    max_rounds: Count | None = None
    """Stop after this round. Empty: 10 if neither `max_steps` nor `max_seconds` is set."""
    max_steps: Count | None = None
    """`real_steps` never passes this: a round starts only if all that it may use fits."""
    max_seconds: Positive | None = None
    """Stop before a round that would end later than this, counted over all stages."""
    target_return: Real | None = None
    """Stop once a snapshot's mean real validation return reaches this."""

    @property
    def limits(self) -> Limits:
        rounds = self.max_rounds or (None if self.max_steps or self.max_seconds else 10)
        values = (rounds, self.max_steps, self.max_seconds, self.target_return)
        return Limits(*(math.inf if value is None else value for value in values))


class EvaluationConfig(Section):
    episodes: Annotated[int, Field(ge=0, le=10**6), _NUMBER] = 100
    """Held-out real episodes for the controller, and as many for a random policy. 0: none."""
    stop_mode: Literal["episodes", "iterations", "time"] = "episodes"
    """`iterations` and `time` also end each episode after `amount` steps or seconds."""
    amount: Positive | None = None
    """The budget of `stop_mode`. With `episodes`, it replaces `evaluation.episodes`."""
    time_limit: Count = 1000
    """Calls of `step` after which a test episode is cut, where neither the environment nor
    `env.time_limit` sets a limit. Above 1000, a test whose first three episodes are all cut ends
    with those."""

    @property
    def count(self) -> int:
        return int(self.amount) if self.stop_mode == "episodes" and self.amount else self.episodes


class LoggingConfig(Section):
    progress_bars: bool = True
    """Show progress on standard error: bars in a terminal, and else a line every 30 seconds."""
    scalar_frequency: Count = 1
    """Log every so many generations."""
    checkpoint_seconds: Weight = 15.0
    """Time between checkpoints."""
    save_checkpoints: bool = True
    """Off: evolution writes only its result, and starts again when interrupted."""
    tensorboard: bool = True
    """Write TensorBoard events."""
    comet: Literal["auto", "offline", "off"] = "auto"
    """`auto`: online when a Comet key is set up, otherwise off."""
    mlflow: Annotated[str | None, _OFF] = None
    """An MLflow tracking URI, such as `sqlite:///mlflow.db`. Empty: off."""
    wandb: Literal["online", "offline", "off"] = "off"
    """Weights & Biases."""
    project: str = "wm"
    """The project's name in Comet, MLflow and Weights & Biases."""
    report: bool = True
    """End the run with a diagnosis and `report.html`."""


class Config(Section):
    method: Literal["paper", "agent"] = "paper"
    """`agent` in a config for `wm learn`, which sets it in its runs."""
    seed: Seed = 0
    """The root of every random choice."""
    device: Annotated[str, AfterValidator(_device)] = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`. `auto`: CUDA where there is one, else the CPU.
    Without pictures, `wm learn` gains little from a GPU, and `auto` keeps it on the CPU."""
    workers: Annotated[Literal["auto"] | int, BeforeValidator(_workers)] = "auto"
    """Worker processes. `auto`: one for each core, up to 16."""
    worker_timeout: Positive = 60.0
    """Seconds without a finished step after which a worker counts as stuck and is replaced."""
    ray: Annotated[Annotated[str, AfterValidator(_ray)] | None, _OFF] = None
    """Run the workers on Ray: `local` starts one, and `HOST:PORT` joins a cluster, where
    `workers: auto` takes all its CPUs. Empty: spawned processes."""
    env: EnvConfig = EnvConfig()
    data: DataConfig = DataConfig()
    plant: PlantConfig = PlantConfig()
    collect: CollectConfig = CollectConfig()
    vae: VaeConfig = VaeConfig()
    rnn: RnnConfig = RnnConfig()
    controller: ControllerConfig = ControllerConfig()
    loop: LoopConfig = LoopConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    logging: LoggingConfig = LoggingConfig()
    agent: dict[str, JsonValue] = {}
    """The recipe of `wm learn`, whose keys are listed below."""

    @property
    def offline(self) -> bool:
        """Whether there are only data, and no environment."""
        return self.env.id == "none"

    @property
    def cautious(self) -> bool:
        """Whether `wm learn` starts from a baseline, and leaves it only as far as the data back."""
        return self.offline or self.plant.guarded

    def seed_of(self, section: str) -> int:
        """The seed of `collect`, `vae` or `rnn`."""
        own: int | None = getattr(self, section).seed
        return self.seed if own is None else own

    def flat(self) -> dict[str, Any]:
        """Every value that its method reads, by its dotted key."""
        return {k: x for k, x in _dotted(self.model_dump()).items() if self.reads(k)}

    def reads(self, key: str) -> bool:
        section = key.partition(".")[0]
        if self.method == "paper":
            return section not in ("agent", "plant")
        return not (section in ("vae", "rnn", "controller") or key in _OF_THE_PAPERS_LOOP)


def asked_of_the_agent(config: Config) -> list[str]:
    """The keys of the paper's sections whose values only `wm learn` can honour."""
    asked = {
        "rnn.form": config.rnn.form != "lstm",
        "rnn.discount": config.rnn.discount is not None,
        "controller.optimiser": config.controller.optimiser == "low_rank",
        "controller.look_ahead": config.controller.look_ahead,
    }
    return [key for key in asked if asked[key]]


_OF_THE_PAPERS_LOOP = {"loop.updates_per_step", "loop.vae_updates_per_step", "loop.generations"}
_OF_THE_PAPERS_LOOP |= {"loop.learning_rate_factor", "loop.half_life", "loop.surprise"}


def _dotted(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and value:
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


_TOP = Config.model_fields
SECTIONS: dict[str, Any] = {k: type(v) for k, v in Config() if isinstance(v, Section)}
FIELDS: dict[tuple[str, ...], FieldInfo] = {(k,): v for k, v in _TOP.items() if k not in SECTIONS}
FIELDS |= {(name, k): v for name, kind in SECTIONS.items() for k, v in kind.model_fields.items()}
