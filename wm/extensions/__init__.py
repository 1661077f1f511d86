"""Options beyond the paper. Each is whole in its folder, and only `wm.assembly` knows them."""
