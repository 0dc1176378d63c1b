"""Tables: rows with named, typed columns. `mmdgen.tables.modality.Tables` answers for them."""
