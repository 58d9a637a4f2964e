"""The rewrites of a model that are options here, in the order in which they apply."""

from suite.frameworks.torch.kernels import onednn_matmul, rand_dropout
from suite.frameworks.torch.rewrites import bias_last, inplace, pool_first, small_maps

REWRITES = (small_maps, inplace, pool_first, bias_last, rand_dropout, onednn_matmul)
