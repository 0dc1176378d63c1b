"""Grey and colour images. `mmdgen.images.modality.Images` answers for them."""
