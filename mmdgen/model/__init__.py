"""A trained `Model` and its parts: the generator, and the domain that says what its output means."""

from mmdgen.model.codec import Codec
from mmdgen.model.conditions import Conditions
from mmdgen.model.domain import Domain
from mmdgen.model.encoder import Encoder, Flatten
from mmdgen.model.generator import Generator, Inputs, Label
from mmdgen.model.model import Model
from mmdgen.model.picks import Picks

__all__ = ["Codec", "Conditions", "Domain", "Encoder", "Flatten", "Generator", "Inputs", "Label", "Model", "Picks"]
