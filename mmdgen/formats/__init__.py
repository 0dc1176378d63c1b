"""Reading and writing what is stored: models, checkpoints, configs and samples. `mmdgen.upgrades` has old versions."""
