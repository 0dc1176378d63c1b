import numpy as np
from scipy.special import logsumexp, softmax
from support import reference as ref

from mmdgen.heads import Sinkhorn


def test_sinkhorn_gives_the_difference_of_barycentres(device):
    x, y = ref.samples(5, device=device)

    def barycentres(a, b):
        logits = -((a[:, None] - b) ** 2).sum(-1) / 0.3
        for _ in range(500):
            logits -= logsumexp(logits, axis=1, keepdims=True)
            logits -= logsumexp(logits, axis=0, keepdims=True)
        return softmax(logits, axis=1) @ b

    expected = barycentres(ref.array(x), ref.array(x)) - barycentres(ref.array(x), ref.array(y))
    assert ref.error(Sinkhorn(0.3, iterations=60)(x, y).grad_at_particles(), expected) < 1e-4
    means = np.broadcast_to(ref.array(x.mean(0) - y.mean(0)), x.shape)
    assert ref.error(Sinkhorn(1e4)(x, y).grad(x), means) < 1e-3
