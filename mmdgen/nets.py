"""The built-in generators and encoders, under the names that configs and model files use for them."""

from mmdgen.images.encoders import Edges, Patches, Pixels, Timm
from mmdgen.images.generators import ConvNet
from mmdgen.images.grain import GrainNet
from mmdgen.images.layout_net import LayoutNet
from mmdgen.images.model import ImageModel
from mmdgen.model import Encoder, Generator, Model, Picks
from mmdgen.model.generator import ConditionalGenerator, FactorGenerator, Problems, WeightedGenerator, WeightedProblems
from mmdgen.tables.chain.generator import Chain
from mmdgen.tables.encoder import Subsets
from mmdgen.tables.generator import TableNet
from mmdgen.tables.model import TableModel
from mmdgen.upgrades.photo_net import PhotoNet
from mmdgen.vectors.generator import MLP
from mmdgen.vectors.mixture import MixtureNet

GENERATORS = {
    f"{__name__}.{kind.__name__}": kind
    for kind in (MLP, MixtureNet, ConvNet, PhotoNet, GrainNet, LayoutNet, TableNet, Chain)
}
"""The only classes that loading a model's file may build."""

__all__ = ["MLP", "ConvNet", "Edges", "Encoder", "Generator", "GrainNet", "Model", "Patches", "PhotoNet", "Pixels"]
__all__ += ["Chain", "FactorGenerator", "ImageModel", "LayoutNet", "Picks", "WeightedGenerator", "WeightedProblems"]
__all__ += ["ConditionalGenerator", "MixtureNet", "Problems", "Subsets", "TableModel", "TableNet", "Timm"]


def public_path(path: str) -> str:
    """Return the name that files should store for a class path: ``mmdgen.nets.Name`` for a class listed here."""
    module, _, name = path.rpartition(".")
    return f"{__name__}.{name}" if name in __all__ and globals()[name].__module__ == module else path
