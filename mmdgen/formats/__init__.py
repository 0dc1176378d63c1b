"""What is stored: models, checkpoints, configs and samples. Older versions are upgraded here and nowhere else."""
