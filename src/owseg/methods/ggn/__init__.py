"""GGN (Wang et al., 2022): regions from learned pairwise affinities."""
