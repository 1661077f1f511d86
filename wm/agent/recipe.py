"""Every setting and constant of the method. Each is the config key `agent.NAME`.

Only numerical guards and the sizes of working batches stand in the code that needs them.
"""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from wm.config.schema import (
    Count,
    Exploration,
    Mirror,
    Names,
    OptimiserName,
    Positive,
    Real,
    Schedule,
    Share,
    Size,
    Weight,
    Whole,
)

Fraction = Annotated[Real, Field(gt=0, lt=1)]
Half = Annotated[Real, Field(gt=0, le=0.5)]
Channels = Annotated[list[Size], Field(min_length=1, max_length=6)]

_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


@dataclass(frozen=True, config=_CHECKED)
class Recipe:
    """The defaults are for any task. `derive` has the few that follow the spaces and the budget."""

    # The budget
    rounds: Count | None = None
    """About how many rounds the budget is cut into. A round costs the same whatever its length.
    Empty: by the next setting."""
    rounds_per_root: Positive = 0.3
    """The rounds are about this times the square root of the budget."""
    slow_latents: Count = 250
    """A longer latent makes a round slower, so they are divided by the root of
    1 + (latents / this)²."""
    largest_round_share: Half = 0.1
    """The most of the budget that such a round takes, or a validation episode."""
    short_episode_share: Half = 0.05
    """Time limits are short up to this share of the budget. Validation then gets more of them."""
    round_steps: Count = 1000
    """Calls of `step` in a round: whole time limits, where those are short enough."""
    prefill_share: Share = 0.04
    """The share of the budget for random play before the first round; at least two rounds."""
    largest_prefill_share: Half = 1 / 3
    """Up to this share, the prefill also holds a time limit and a round."""
    held_out_share: Half = 0.02
    """The share of the episodes that the model does not learn from, and is checked on."""
    held_out_steps: Count = 4096
    """The most of their steps that one check of the model reads."""
    validation_episodes: Whole = 3
    """Real episodes that score a snapshot."""
    validation_steps: Count | None = None
    """Calls of `step` after which such an episode is cut. Empty: the time limit."""
    validation_share: Annotated[Real, Field(gt=0, le=1)] | None = 0.06
    """Validate the last snapshot, and others while that stays within this share of the steps.
    Empty: validate every snapshot."""
    test_share: Half = 0.1
    """The largest share of the budget that is kept for the final test."""
    test_episodes: Count = 5
    """The final test gets steps for so many time limits."""
    least_test_share: Share = 0.02
    """Or this share of the budget, if that is more."""
    long_test: bool = False
    """The test plays all `evaluation.episodes`, beyond the budget if need be. Setting that key
    switches this on."""

    # Exploration
    prefill_correlation: Share = 0.9
    """Of the prefill's noise from one decision to the next. Slow noise gets far from the start."""
    prefill_hold: Count = 3
    """The prefill holds a random choice for 1 to so many decisions."""
    exploration: Exploration = Field(default=[0, 0.9])
    """The noise that actors add to a Box action, as a share of its size, or their chance of a
    random choice. With `[from, to]` each episode draws its own, so the model also learns where
    the controller gets stuck by itself."""
    exploration_skew: Positive = 1.0
    """Above 1, most episodes draw from near `from`, and a few from all the way to `to`."""
    boredom: Share = 0.05
    """Each time that an episode has already shown this very observation, the chance of a random
    choice goes this share of the way to `to`. A loop would else waste the episode."""
    exploration_correlation: Share | None = 0.5
    """Of that noise. Empty: as in the prefill."""
    novelty: Weight = 0.3
    """The bonus for a state that is twice as new to the model as usual, in units of the rewards'
    root mean square. 0: no search for novelty."""
    novelty_share: Fraction = 0.7
    """It fades out over this share of the budget, once there is any reward to seek."""
    novelty_decisions: Count = 70_000
    """That share, in decisions."""
    largest_novelty: Positive = 5.0
    """No state counts as more than so many times as new as usual."""
    novelty_ridge: Positive = 1e-3
    """The prior of the regression that measures it, in mean variances of the model's features."""

    # Replay
    half_life: Annotated[Real, Field(ge=0.1)] | None = 50
    """An episode this many rounds old is drawn half as often as a new one. Empty: as often."""
    levelling: Share = 0.75
    """An observation that was seen n times is drawn n to this power less often. A game's opening,
    or a loop, would else crowd out the states that few episodes reach."""
    working_steps: Count = 65_536
    """A round draws so many of the stored steps, and learns from those."""
    piece_steps: Count = 256
    """They come in pieces of at most so many."""
    warmup: Annotated[Whole, Field(le=1000)] = 64
    """The steps before a piece that fill the memory."""
    mirror: Mirror = Field(default=[])
    """For pictures whose left and right are alike: what each Discrete action becomes in a mirror,
    such as `[0, 2, 1]`. Episodes then count mirrored too."""

    # Training in general
    scale: Annotated[Size, Field(le=16)] = 1
    """For a GPU: the encoder's layers and batches, the model and the critic are so many times as
    wide."""
    later_rate_factor: Positive = 1.0
    """Multiplies the model's learning rate after the prefill."""
    checks: Count = 10
    """How often an LSTM meets the held-out episodes in one training. The best weights stay."""

    # The encoder
    longest_grid: Count = 16
    """An image with no side above this is no picture but a grid, in which each cell counts."""
    units_growth: Positive = 0.15
    """The standardising takes new units whenever the data have grown by this share. Beside a
    picture, it does whenever that encoder learns."""
    widest_range: Positive = 8.0
    """No standardised number's range is over so many units. A rare flag would else be huge."""
    angle_damping: Positive = 30.0
    """Beside its cosine and sine, an angle stays in the latent so many times fainter. Its count of
    turns would tell episodes apart, and the model would learn each by heart."""
    latent_size: Size | None = None
    """The numbers that a picture becomes, and at least 4. Empty: 40."""
    keypoint_share: Half = 0.3
    """The share of them that are the coordinates of keypoints."""
    encoder_channels: Channels = Field(default=[32, 32, 64])
    """Of each convolution."""
    encoder_patch: Size = 4
    """The kernel size and stride of the first convolution."""
    encoder_width: Size = 256
    """The width of its dense layers."""
    encoder_first_updates: Count = 1500
    """Its gradient steps on the prefill."""
    encoder_updates: Whole = 500
    """And later, since good play reaches sights that random play does not."""
    encoder_interval: Count = 4
    """It takes those once in so many rounds. All stored frames must then be encoded again."""
    encoder_batch_size: Size = 64
    """Frames in a batch."""
    clip_steps: Annotated[Size, Field(ge=3)] = 8
    """They come in clips of so many."""
    painted_every: Size = 4
    """The decoder redraws one in so many frames of a clip."""
    encoder_rate: Positive = 2e-3
    """The peak learning rate."""
    encoder_later_rate: Positive = 0.5
    """Multiplies that after the prefill, since all else must follow the latents as they change."""
    encoder_decay: Share = 0.05
    """AdamW's weight decay."""
    encoder_schedule: Schedule = "one_cycle"
    """`one_cycle` rises for a tenth of the updates, then falls along a cosine."""
    rare_colour_power: Share = 0.5
    """A pixel's error is weighted by its colour's frequency to minus this power, which keeps small
    objects."""
    code_noise: Weight = 0.2
    """Added to what the decoder reads, so that similar frames get similar latents."""
    prediction_weight: Weight = 1.0
    """Beside the logarithm of the decoder's error: the weight of the error in the next latent."""
    outcome_weight: Weight = 0.2
    """That of the error in the rewards and the termination that follow."""
    outcome_discounts: Annotated[list[Share], Field(min_length=1)] = Field(default=[0, 0.9])
    """Those are summed with each of these discounts."""
    motion_weight: Weight = 0.3
    """That of the distance from what moves to the nearest keypoint."""
    inverse_weight: Weight = 0.3
    """That of the error in the action between two frames."""
    bend_weight: Weight = 0.3
    """That of the latents' departure from a straight line."""
    contrast_weight: Weight = 0.1
    """That of the cross-entropy with which this line picks the next frame out from its clip."""
    contrast_temperature: Positive = 0.1
    """The mean squared distance from the line that divides a frame's chance by e."""

    # The model
    model: Literal["auto", "feed_forward", "arx", "lstm"] = "auto"
    """`auto` is `feed_forward`: two layers on the latent and the memory below. `arx`, for a plant,
    puts those on top of a linear regression on the same memory."""
    memory_channels: Annotated[Whole, Field(le=1024)] = 8
    """The most things that it can learn to follow in the past. 0: no memory, and no speeds."""
    memory_lags: Size = 5
    """The latest steps, which it keeps apart."""
    memory_fadings: list[Fraction] = Field(default=[0.8, 0.97])
    """Older steps merge in traces. These are the shares of each that outlast a step."""
    speed_fadings: list[Fraction] = Field(default=[0.3, 0.75])
    """With a picture, everything also reads running means of the latent's changes and of the
    actions, which fade so. They take the places of as many lags."""
    memory_width: Size = 32
    """The most numbers that it keeps of a latent. With a picture, it keeps all."""
    memory_noise: Positive = 0.1
    """Added to the channels in training, so that a faint one carries nothing."""
    memory_price: Weight = 0.6
    """What a nat through that noise adds to the loss. A free memory would learn episodes by
    heart."""
    model_size: Size = 128
    """The size of the LSTM's state. The feed-forward model has two layers of twice that."""
    gaussians: Annotated[Size, Field(le=64)] = 3
    """The components of the LSTM's mixture."""
    shared_components: bool = False
    """One component is drawn for the whole latent, not one for each number."""
    model_first_updates: Count = 500
    """Gradient steps on the prefill."""
    model_updates: Count = 100
    """And in each round."""
    batch_size: Size = 16
    """Windows in a batch. The feed-forward model takes as many single steps as they would hold."""
    sequence_length: Size = 32
    """Decisions in a window."""
    model_rate: Positive = 8e-3
    """The peak learning rate."""
    model_schedule: Schedule = "one_cycle"
    """As `encoder_schedule`."""
    model_decay: Share = 0.05
    """AdamW's weight decay."""
    feed_forward_gradient_limit: Positive = 25.0
    """The longest gradient of that model."""
    lstm_gradient_limit: Positive = 10.0
    """And of the LSTM."""
    reward_weight: Weight = 10.0
    """The weight of the reward's squared error, in units of its variance."""
    termination_weight: Weight = 25.0
    """The weight of the end's cross-entropy."""
    latent_weight: Weight = 20.0
    """In the feed-forward model: the weight of the next latent's error."""
    least_error: Positive = 1e-3
    """Added to the mean squared error under its root, whose gradient would else be unbounded."""
    spread_weight: Weight = 2.0
    """The weight of the loss of its predicted deviations."""
    flag_tolerance: Share = 0.01
    """A number is a flag if all its values lie within this share of its range from either end."""
    flag_weight: Weight = 5.0
    """The weight of the cross-entropy of one-hot entries and of flags."""
    regression_steps: Count = 20_000
    """The most steps that the linear part of `arx`, or of a clone, is fitted to."""

    # Caution, for logs, a baseline or a limit
    clone_width: Size = 64
    """The width of the two layers that the baseline's clone has beside its linear part."""
    clone_updates: Count = 1000
    """Their gradient steps; at most `model_first_updates`."""
    clone_rate: Positive = 0.01
    """The peak learning rate."""
    least_departure: Positive = 0.02
    """The controller may at first depart from the clone as far as the data's actions do, and at
    least by this share of half an amount's range."""
    departure_growth: Annotated[Real, Field(gt=1)] = 1.5
    """That bound grows by this factor after a round that the data back, and else shrinks by it."""
    largest_reach: Annotated[Real, Field(ge=1)] | None = None
    """The most times the first bound that it grows to. Empty: the whole range."""
    kept_gain: Share = 0.8
    """It shrinks too if the round has kept less than this share of the last one's gain."""
    validators: Annotated[Size, Field(ge=2)] = 3
    """Models that evolution does not dream in, and that check each round's controller."""
    judges: Annotated[Size, Field(ge=2)] = 5
    """Models of the held-out logs alone, which give the verdict."""
    shared_error: Share = 0.06
    """The share of a gain by which all judges may err alike. It widens the interval."""
    member_size: Size = 64
    """The `model_size` of both kinds; at most that."""
    member_updates: Count = 700
    """Their `model_first_updates`; at most that."""
    trial_steps: Count = 300
    """They replay real episodes in windows of up to so many decisions."""
    trial_windows: Count = 128
    """The most such windows."""
    limit_price: Positive = 10.0
    """What a step at a limit costs, in units of the rewards' root mean square."""
    limit_margin: Positive = 2.0
    """That cost begins so many usual steps before the limit."""
    support_margin: Share = 0.1
    """The data back no reading that lies beyond their range by more than this share of it."""
    unsupported_share: Share = 0.02
    """The share of its steps that a controller may spend there, on top of the baseline's."""

    # Pessimism
    pessimism: Weight = 0.0
    """A dreamt step costs so many deviations of the reward for each time that an ensemble disagrees
    about it beyond what is usual on the data. 0: no ensemble."""
    usual_disagreement: Share = 0.95
    """The share of the real steps that costs nothing."""
    largest_penalty: Weight = 4.0
    """The most times that a step pays that cost."""
    ensemble_members: Annotated[Size, Field(ge=2)] = 4
    """Small networks that each predict a step."""
    ensemble_width: Size = 64
    """The width of their two layers."""
    ensemble_updates: Count = 1500
    """Their gradient steps, whenever the latents take new units; at most `model_first_updates`."""
    ensemble_batch_size: Size = 256
    """Steps in a batch."""
    ensemble_rate: Positive = 0.01
    """The peak learning rate."""

    # The critic
    discount: Fraction | Literal["auto"] | None = "auto"
    """For each decision. `auto`: by the next four settings. Empty: no critic, and no discount."""
    view_per_root: Positive = 0.5
    """It looks this times the square root of the stored decisions ahead, within the time limit. On
    few data, a long view only gathers the critic's errors."""
    view_per_root_with_endings: Positive = 1.0
    """And once episodes have ended by themselves: a fall must cost more than the dash before it
    pays."""
    shortest_view: Count = 20
    """The fewest decisions that it looks ahead."""
    longest_view: Count = 200
    """The most."""
    critics: Size = 1
    """Networks whose lowest value counts."""
    critics_with_endings: Size = 2
    """And once episodes have ended by themselves: one that is too hopeful runs into a fall."""
    critic_width: Size = 256
    """The width of their two layers."""
    critic_first_updates: Count = 500
    """Their gradient steps on the prefill."""
    critic_updates: Count = 250
    """And in each round."""
    critic_batch_size: Size = 512
    """Steps in a batch."""
    critic_rate: Positive = 1.5e-3
    """The peak learning rate."""
    critic_decay: Share = 0.05
    """AdamW's weight decay."""
    target_updates: Count = 10
    """Its targets stay fixed for so many gradient steps."""
    trace: Share = 0.9
    """The λ of its returns, where the next action is the one that the controller would take."""
    trace_reach: Positive = 0.5
    """A Box action this far from the controller's, as a root mean square, divides that by e.
    Another choice makes it 0."""
    segment_steps: Size = 8
    """Real steps come in segments of so many, and dreamt ones are as long as evolution's dreams."""
    dreamt_share: Share = 0.85
    """The share of its steps that are dreamt is this times the square of the trust."""
    trial_jitter: Weight = 0.5
    """The `jitter` of such a step, from which it learns of actions that were never tried."""
    trial_sharpness: Positive = 0.3
    """Its choice is drawn from the logits times this."""

    # Dreams
    trust: Share | Literal["auto"] = "auto"
    """The weight of one more dreamt step against the critic's value. `auto`: as each has predicted
    the latest real steps. 0: nothing is dreamt."""
    first_trust: Share = 0.5
    """That of `auto` on the prefill."""
    trust_steps: Count = 1024
    """The real steps that it draws."""
    horizon: Annotated[Count, Field(le=100_000)] = 5
    """The most decisions in a dream. It has 1 / (1 - trust)."""
    temperature: Positive = 0.01
    """Multiplies the model's variances. Independent noise on each number gives impossible
    states."""
    jitter: Weight = 0.35
    """Up to this share of a Box action's size is added to it, so that no path is only for a steady
    hand."""
    reward_terms: Names = Field(default=[])
    """Functions of your own, as `module:function`, whose results are added to the rewards."""

    # The controller
    features: Size | None = 1024
    """Fixed random tanh features that the controller reads the state through. Empty: none."""
    feature_bias: Weight = 0.7
    """The deviation of their biases. Without any, they could only make odd functions."""
    feature_blur: Size = 3
    """On a grid their weights are blurred over so many cells, so that what is learned in
    one place carries over to the next."""
    memory_scale: Positive = 4.0
    """The features and the critic read the LSTM's state so many times larger, as it varies that
    much less than the latent."""
    whole_memory_scale: Positive = 0.25
    """The features read the memory of `arx` at this share of the latent's weight."""
    sample_actions: bool = False
    """In real episodes too, draw choices from the logits instead of taking the largest."""

    # The search
    optimiser: OptimiserName = "low_rank"
    """`low_rank`, `cma`, or a class of your own as `module:Class`."""
    first_generations: Count = 100
    """Generations on the prefill's model."""
    generations: Count = 50
    """And in each round."""
    averaged_generations: Count = 15
    """A round's controller is the average of the means of its last generations."""
    population: Annotated[Count, Field(ge=2, le=100_000)] = 512
    """Candidates in a generation."""
    population_per_root: Weight = 360
    """Or about this times the root of a Box action's length, if that is more. One fitness must
    then judge more numbers at once."""
    dreams_per_candidate: Size = 1
    """Dreams whose mean return is a candidate's fitness."""
    dreams_per_task: Count = 2048
    """Dreams that run as one batch. A generation of several tasks is shared among the workers."""
    sigma: Positive = 0.55
    """By how much a mutation shifts the outputs, as a share of the Box actions' usual size. For
    another optimiser, its first step size."""
    choice_gain: Positive = 4.0
    """A logit's mutation is so many times larger, as it counts only if it changes the choice."""
    search_rate: Positive = 0.06
    """The size of a step, as a share of a mutation."""
    search_decay: Weight = 0.025
    """The weight decay, as a share of that rate."""
    largest_lead: Positive = 3.0
    """A pair counts by how far one member leads the other, up to so many mean leads. A few dreams,
    such as those near an ending, would else decide alone."""
    ridge: Positive = 0.03
    """Damps the regression that moves the mean, in mean variances of the features."""
    regression_starts: Count = 4096
    """The starts from which it takes the features' second moments."""
