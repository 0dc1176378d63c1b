"""Points: arrays with a row of numbers for each sample. `mmdgen.vectors.modality.Vectors` answers for them."""
