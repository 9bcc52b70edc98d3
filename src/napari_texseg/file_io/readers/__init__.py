"""One module per file format. `formats` lists them, and `stored` has their interface."""
