"""The small JAX model of the Fashion-MNIST examples: one hidden layer, SGD with momentum."""

import jax
import jax.numpy as jnp
import numpy as np


def initial(seed):
    """The weights, and a velocity for each."""
    random = np.random.default_rng(seed)
    weights = {
        "w1": random.normal(0, (2 / 784) ** 0.5, (784, 128)).astype(np.float32),
        "b1": np.zeros(128, np.float32),
        "w2": random.normal(0, (1 / 128) ** 0.5, (128, 10)).astype(np.float32),
        "b2": np.zeros(10, np.float32),
    }
    return weights, jax.tree.map(np.zeros_like, weights)


@jax.jit
def logits(weights, images):
    pixels = images.reshape(len(images), -1) / 255 - 0.3
    return jax.nn.relu(pixels @ weights["w1"] + weights["b1"]) @ weights["w2"] + weights["b2"]


def loss(weights, batch):
    scores = jax.nn.log_softmax(logits(weights, batch["image"]))
    losses = -(scores * jax.nn.one_hot(batch["label"], 10)).sum(1)
    return jnp.average(losses, weights=batch.get("_mask"))


@jax.jit
def step(model, batch, progress):
    """The learning rate falls to zero as `progress` goes from 0 to 1."""
    weights, velocity = model
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, jax.grad(loss)(weights, batch))
    rate = 0.05 * (1 - progress)
    return jax.tree.map(lambda w, v: w - rate * v, weights, velocity), velocity


def predict(model, images):
    return np.asarray(logits(model[0], images).argmax(1))
