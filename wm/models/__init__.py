"""The VAE, the MDN-RNN and the controller. They know tensors, not environments or files."""

from wm.models.actions import ActionShape
from wm.models.controller import Controllers, ControllerShape, Decision, Network
from wm.models.rnn import Batch, MdnRnn, Memory, Prediction, RnnShape
from wm.models.vae import Vae, VaeShape
from wm.models.weights import Weights, arrays_of, fill, frozen_rnn, frozen_vae
