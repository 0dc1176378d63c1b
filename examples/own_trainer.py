"""The training module and a data module under your own Lightning trainer."""

import lightning

import mmdgen
from mmdgen.data import ToyDataModule
from mmdgen.heads import Exact
from mmdgen.kernels import Laplace
from mmdgen.nets import MLP
from mmdgen.training import FlowModule

lightning.seed_everything(0)
flow = mmdgen.NoisyFlow(Exact(Laplace([0.05, 0.2, 1.0]), leave_out=True, balance=True), noise=0.005)
module, data = FlowModule(MLP(shape=2), flow), ToyDataModule("moons")
trainer = lightning.Trainer(max_steps=500, devices=1, logger=False, enable_checkpointing=False)

before = trainer.validate(module, data, verbose=False)[0]["mmd2"]
trainer.fit(module, data)
after = trainer.validate(module, data, verbose=False)[0]["mmd2"]
module.export("moons.safetensors")
print(mmdgen.load("moons.safetensors").sample(3, seed=0))
print(f"MMD² fell from {before:.4f} to {after:.4f}")
