# %% [markdown]
# # probops in a few minutes
#
# Run this file with Python, or open it as a notebook: in VS Code as it is, in Jupyter through
# Jupytext.

# %%
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import probops as po
from probops import bijectors, linalg

# %% [markdown]
# ## Ten low-rank normals recognise digits
#
# Each digit's 8-by-8 images get a normal distribution whose covariance is a few principal
# directions plus independent noise in each pixel.

# %%
images, labels = load_digits(return_X_y=True)
train, test, train_labels, test_labels = train_test_split(images, labels, random_state=0)


def estimate(images, rank=12, floor=3.0):
    """The mean, the loadings and the noise. The floor allows for ink where there was none."""
    mean = images.mean(axis=0)
    _, spreads, directions = np.linalg.svd(images - mean, full_matrices=False)
    loadings = directions[:rank].T * spreads[:rank] / np.sqrt(len(images))
    return mean, loadings, images.var(axis=0) - (loadings**2).sum(axis=1) + floor


fits = [estimate(train[train_labels == digit]) for digit in range(10)]
means, loadings, noise = map(np.stack, zip(*fits, strict=True))

cov = linalg.LowRankUpdate(linalg.Diag(noise), loadings)
model = po.MultivariateNormal(means, cov)
print(model)

# %% [markdown]
# A new axis lines the held-out images up against the batch of ten, so one call scores them all.
# No 64-by-64 matrix is ever formed.

# %%
scores = model.log_prob(test[:, None, :])
print("scores:", scores.shape)
print(f"accuracy: {np.mean(scores.argmax(axis=1) == test_labels):.1%}")

# %% [markdown]
# With half of the pixels missing, the rest still tell.

# %%
gappy = np.where(np.random.default_rng(0).random(test.shape) < 0.5, np.nan, test)
scores = model.log_prob(gappy[:, None, :], missing="marginalize")
print(f"with half the pixels: {np.mean(scores.argmax(axis=1) == test_labels):.1%}")

# %% [markdown]
# ## Scalar families
#
# Parameters broadcast into a batch, and draws go in front of it.

# %%
waiting = po.Gamma(concentration=[0.5, 2, 30], rate=2)
draws = waiting.sample(100_000, rng=0)
print("means:", waiting.mean(), "and of the draws:", draws.mean(axis=0).round(2))
print("log-likelihoods:", waiting.log_likelihood(draws, axis=0).round())
print("99th percentiles:", waiting.quantile(0.99).round(2))

# %% [markdown]
# Tails stay finite and right long after the probabilities themselves have underflowed.

# %%
print("log P(at most 5 heads in 2000):", po.Binomial(2000, 0.5).log_cdf(5))
print("a t's 1-in-10^285 point:", po.StudentT(3).isf(1e-285))

log_normal = po.TransformedDistribution(po.Normal(0, 1), bijectors.Exp())
print("a log-normal's log sf at 1e30:", log_normal.log_sf(1e30))
