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
    """The defaults are those for a short vector with one Box action. `derive` changes some."""

    # The budget
    rounds: Count = 100
    """About how many rounds the budget is cut into. A round costs the same whatever its length."""
    shortest_round: Count = 400
    """The fewest steps in a round, unless that is over `largest_round_share` of the budget."""
    largest_round_share: Half = 0.1
    """It also limits a validation episode."""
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
    """The most of their steps that one check of the model reads. A VAE's reads a quarter."""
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
    """The noise that actors add to Box actions, or their chance of a random choice. With
    `[from, to]` each episode draws its own, so the model also learns where the controller gets
    stuck by itself."""
    exploration_correlation: Share | None = 0.7
    """Of that noise. Empty: as in the prefill."""

    # What makes a task large
    longest_vector: Count = 512
    """An observation of up to so many numbers is only standardised. A longer one gets a VAE."""
    narrow_latent: Count = 64
    """A model of more latents is slower, and gets fewer rounds."""
    simple_body: Count = 12
    """With more numbers than this, or several Box actions, the model is wrong sooner. Dreams are
    then shorter, and the controller wider."""
    few_choices: Count = 6
    """With a VAE, the controller looks ahead if it has up to so many choices."""

    # Replay
    half_life: Annotated[Real, Field(ge=0.1)] | None = 50
    """An episode this many rounds old is drawn half as often as a new one. Empty: as often."""
    repeated_share: Share = 0.5
    """Where more than this share of the steps repeat an observation, the feed-forward model counts
    each distinct one once. A game's opening would else crowd out the rest."""
    mirror: Mirror = Field(default=[])
    """For pictures whose left and right are alike: what each Discrete action becomes in a mirror,
    such as `[0, 2, 1]`. Episodes then count mirrored too. `auto`: found from the prefill."""
    mirror_probe_fewest_steps: Count = 1000
    """With fewer steps in the prefill, `auto` finds no mirror."""
    mirror_probe_steps: Count = 10_000
    """The most that it reads."""
    mirror_probe_choices: Count = 32
    """The most actions among which it looks."""
    mirror_probe_channels: Size = 24
    """Of its network's two convolutions."""
    mirror_probe_batch_size: Size = 64
    """Pairs of frames in a batch."""
    mirror_probe_rate: Positive = 0.004
    """The peak learning rate."""
    mirror_probe_decay: Share = 0.3
    """AdamW's weight decay."""
    mirror_probe_updates: Count = 600
    """Gradient steps of the network that looks for the mirror."""
    mirror_recognised: Share = 0.5
    """The share of an action's steps that the mirror must turn into one and the same action."""
    mirror_least_lead: Share = 0.1
    """By how much that network must beat guessing the action."""
    mirror_lead_kept: Share = 0.75
    """The share of that lead which it must keep in the mirror."""
    mirror_outcome_cost: Weight = 0.05
    """The share of a reward's or an ending's variance that the mirror may cost."""
    mirror_outcome_noise: Weight = 0.25
    """And the share of the error without the mirror, on top."""

    # Training in general
    later_rate_factor: Positive = 1.0
    """Multiplies the encoder's and the model's learning rates after the prefill."""
    checks: Count = 10
    """How often a VAE or an LSTM meets the held-out episodes in one training. The best weights
    stay."""

    # The encoder
    encoder: Literal["auto", "vae"] = "auto"
    """`auto`: a VAE only for an observation beyond `longest_vector`."""
    widest_range: Positive = 8.0
    """No standardised number's range is over so many units. A rare flag would else be huge."""
    angle_damping: Positive = 30.0
    """Beside its cosine and sine, an angle stays in the latent so many times fainter. Its count of
    turns would tell episodes apart, and the model would learn each by heart."""
    latent_size: Size | None = None
    """Of a VAE. Empty: 32 for images, plus the length of the vector up to 32."""
    encoder_channels: Channels = Field(default=[32, 64])
    """Of each convolution."""
    encoder_patch: Size = 4
    """The kernel size and stride of the first convolution."""
    encoder_width: Size = 256
    """The width of the layer next to the latent."""
    encoder_first_updates: Count = 3000
    """A VAE's gradient steps on the prefill."""
    encoder_updates: Whole = 200
    """And in each round, since good play reaches sights that random play does not."""
    encoder_batch_size: Size = 64
    """Observations in a batch."""
    encoder_rate: Positive = 3e-3
    """The peak learning rate."""
    encoder_schedule: Schedule = "one_cycle"
    """`one_cycle` rises for a tenth of the updates, then falls along a cosine."""
    kl_weight: Weight = 1.0
    """The weight of the VAE's KL term."""
    kl_warmup: Share = 0.1
    """The share of the first updates over which that weight rises from 0."""
    free_bits: Weight = 0.0
    """KL that each latent may use for free, in nats."""
    rare_colour_power: Share = 0.5
    """A pixel's error is weighted by its colour's frequency to minus this power, which keeps small
    objects."""

    # The model
    model: Literal["auto", "feed_forward", "lstm"] = "auto"
    """`auto`: the LSTM with a VAE, or where the step before helps to predict the next."""
    memory_gain: Positive = 5.0
    """For that, the step before must divide a small network's error by so much. It also helps
    where nothing is hidden, but only two or three times."""
    memory_explains: Share = 0.05
    """And it must explain this share of the variance."""
    memory_probe_updates: Count = 400
    """Gradient steps of that network."""
    memory_probe_fewest_steps: Count = 100
    """With fewer steps, `auto` takes no memory."""
    memory_probe_steps: Count = 4096
    """The most that it reads."""
    memory_probe_width: Size = 64
    """The width of the network's layer."""
    memory_probe_batch_size: Size = 128
    """Steps in a batch."""
    memory_probe_rate: Positive = 0.02
    """The peak learning rate."""
    memory_probe_decay: Share = 0.1
    """AdamW's weight decay."""
    model_size: Size = 128
    """The size of the LSTM's state. The feed-forward model has two layers of twice that."""
    gaussians: Annotated[Size, Field(le=64)] = 3
    """The components of the LSTM's mixture."""
    shared_components: bool = False
    """One component is drawn for the whole latent, not one for each number."""
    model_first_updates: Count = 800
    """Gradient steps on the prefill."""
    model_updates: Count = 200
    """And in each round."""
    batch_size: Size = 16
    """Windows in a batch. The feed-forward model takes as many single steps as they would hold."""
    sequence_length: Size = 16
    """Decisions in a window."""
    model_rate: Positive = 6e-3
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
    """The weight of the cross-entropy of numbers that have shown only two values."""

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
    """Their gradient steps, on the first data alone; at most `model_first_updates`."""
    ensemble_batch_size: Size = 256
    """Steps in a batch."""
    ensemble_window: Size = 8
    """With a memory, they come in windows of so many."""
    ensemble_rate: Positive = 0.01
    """The peak learning rate."""

    # The critic
    discount: Fraction | Literal["auto"] | None = "auto"
    """For each decision. `auto`: by the next four settings. Empty: no critic, and no discount."""
    view_share: Positive = 1 / 3
    """The share of the time limit that `auto` looks ahead."""
    shortest_view: Count = 20
    """The fewest decisions that it looks ahead."""
    longest_view: Count = 50
    """The most. A long view gathers the model's errors, and drowns a single choice."""
    longest_view_with_endings: Count = 200
    """The most once episodes have ended by themselves: a fall must cost more than the dash before
    it pays."""
    critic_width: Size = 128
    """The width of its two layers."""
    critic_updates: Count = 200
    """Its gradient steps in each round."""
    critic_batch_size: Size = 384
    """Dreamt states in a batch."""
    critic_rate: Positive = 3e-3
    """The peak learning rate."""
    critic_decay: Share = 0.01
    """AdamW's weight decay."""
    critic_steps_per_update: Count = 100
    """Steps that it dreams for each gradient step."""
    critic_lead: Whole = 8
    """Without a memory, its dreams outlast evolution's by up to so many steps: it must know the
    states at which those end."""
    critic_lead_divisor: Count = 3
    """That lead is the square of `horizon` over this, as a short one means a model that is soon
    wrong."""
    critic_view_share: Share = 0.0
    """Its dreams last at least this share of what the discount looks ahead. Without new steps to
    correct it, the critic can else grow without end."""
    critic_longest_dream: Count = 50
    """The most steps that this share asks for."""
    critic_fewest_dreams: Count = 1
    """The fewest dreams in a round."""
    critic_stretch: Count = 16
    """With a memory, so many neighbouring starts of its dreams share one warm-up."""
    trace: Share = 0.9
    """The λ of TD(λ)."""
    trace_reach: Positive = 0.5
    """A long dream gets a higher λ, so that a trace reaches over this share of it."""
    target_updates: Count = 25
    """Its targets stay fixed for so many gradient steps. Else its guesses feed on themselves."""

    # Dreams
    horizon: Annotated[Count, Field(le=100_000)] = 5
    """Decisions in one of evolution's dreams."""
    temperature: Positive = 0.01
    """Multiplies the model's variances. Independent noise on each number gives impossible
    states."""
    warmup: Annotated[Whole, Field(le=1000)] = 12
    """Real steps that an LSTM observes before a dream begins."""
    jitter: Weight = 0.35
    """Up to this much is added to a dreamt Box action, so that no path is only for a steady
    hand."""
    sharpness: Positive = 2.0
    """Multiplies the logits from which a dreamt choice is drawn. Drawing makes the fitness change
    smoothly with them."""
    restraint: Weight = 0.02
    """What outputs beyond `large_output` cost with Box actions, in units of the critic. No mutation
    moves a saturated action."""
    large_output: Weight = 1.5
    """Where that cost begins."""
    reward_terms: Names = Field(default=[])
    """Functions of your own, as `module:function`, whose results are added to a dream's rewards."""

    # The controller
    features: Size | None = 256
    """Fixed random tanh features that the controller reads the state through. Empty: none."""
    feature_bias: Weight = 0.7
    """The deviation of their biases. Without any, they could only make odd functions."""
    feature_blur: Size = 3
    """On a small picture their weights are blurred over so many cells, so that what is learned in
    one place carries over to the next."""
    memory_scale: Positive = 4.0
    """The features and the critic read the LSTM's state so many times larger, as it varies that
    much less than the latent."""
    look_ahead: bool = False
    """For up to 64 choices and an LSTM: the controller reads the memory that each would lead to."""
    sample_actions: bool = False
    """In real episodes too, draw choices from the logits instead of taking the largest."""

    # The search
    optimiser: OptimiserName = "low_rank"
    """`low_rank`, `cma`, or a class of your own as `module:Class`."""
    first_generations: Count = 40
    """Generations on the prefill's model."""
    generations: Count = 40
    """And in each round."""
    averaged_generations: Count = 10
    """A round's controller is the average of the means of its last generations."""
    population: Annotated[Count, Field(ge=2, le=100_000)] = 768
    """Candidates in a generation."""
    dreams_per_candidate: Size = 1
    """Dreams whose mean return is a candidate's fitness."""
    dreams_per_task: Count = 768
    """Dreams that run as one batch. A generation of several tasks is shared among the workers."""
    sigma: Positive = 0.4
    """By how much a mutation shifts the outputs; for another optimiser, its first step size."""
    search_rate: Positive = 0.04
    """The size of a step, as a share of a mutation."""
    search_decay: Weight = 0.03
    """The weight decay, as a share of that rate."""
    largest_lead: Positive = 3.0
    """A pair counts by how far one member leads the other, up to so many mean leads. A few dreams,
    such as those near an ending, would else decide alone."""
    ridge: Positive = 0.03
    """Damps the regression that moves the mean, in mean variances of the features."""
    regression_starts: Count = 4096
    """The starts from which it takes the features' second moments."""
    fewest_starts: Count = 4096
    """Replayed states that a round's dreams begin from."""
    starts_per_feature: Count = 16
    """There are at least so many for each feature, or the search would learn them by heart."""
    most_starts: Count = 16_384
    """But no more than this."""
