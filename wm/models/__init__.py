"""The networks that both methods use. They know tensors, not files or processes."""

from wm.models.actions import ActionShape
from wm.models.controller import Controllers, ControllerShape, Decision, Features, Network
from wm.models.dynamics import Batch, Memory, Model, ModelShape, Noise, State, Transition
from wm.models.rnn import MdnRnn, Prediction, RnnShape
from wm.models.vae import Vae, VaeShape
from wm.models.weights import Weights, arrays_of, fill, frozen, weights_of
