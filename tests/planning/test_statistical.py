import numpy as np

from xf2t.planning.statistical import compute_spectral_clusters


def test_spectral_clustering_recovers_any_number_of_clusters():
    expected = np.array([[0, 0, 0, 0, 0, 0], [0, 1, 1, 0, 1, 1], [0, 1, 2, 0, 2, 0], [0, 1, 2, 3, 4, 5]])
    same_cluster = expected[:, :, None] == expected[:, None, :]
    noise = np.random.default_rng(0).uniform(0, 0.05, same_cluster.shape)
    labels = compute_spectral_clusters(0.8 * same_cluster + noise + noise.swapaxes(1, 2), expected.max(1) + 1)
    assert ((labels[:, :, None] == labels[:, None, :]) == same_cluster).all()
