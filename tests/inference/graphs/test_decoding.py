import numpy as np

from owseg.inference.graphs.decoding import like_sized


def test_windows_share_a_call_until_it_is_full_or_padded_too_much():
    lengths = np.array([20, 3000, 900, 30, 1000, 950, 400, 340, 330])
    groups = [lengths[group].tolist() for group in like_sized(lengths)]
    assert groups == [[3000], [1000, 950], [900], [400, 340], [330], [30, 20]]
