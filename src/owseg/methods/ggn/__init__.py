"""GGN (Wang et al., 2022): regions from learned pairwise affinities.

- affinity.py is the network, `method = "affinity"`, and regions.py groups its output.
- interleaving.py adds those regions to UDOS's masks, for `regions = true`.
"""
