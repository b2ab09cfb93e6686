"""A network with one hidden layer of tanh units, trained by Levenberg-Marquardt.

Cases run along the last axis. The weights are flat: those of each hidden unit on the inputs and a
bias, and then those of each output on the hidden units and a bias.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

REGULARIZATIONS = ("bayes", "early_stopping", "both")
# Early stopping watches this share of the cases, and gives up after so many steps without a gain.
WATCHED_SHARE, PATIENCE = 0.15, 6
FIRST_DAMPING, MOST_DAMPING = 1.0, 1e10
# Training has settled when a step lowers the cost by less than this share of it.
SETTLED = 1e-5


@dataclass(frozen=True)
class Network:
    inputs: int
    units: int
    outputs: int

    @property
    def size(self) -> int:
        return self.units * (self.inputs + 1) + self.outputs * (self.units + 1)

    def layers(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = self.units * (self.inputs + 1)
        return weights[:first].reshape(self.units, -1), weights[first:].reshape(self.outputs, -1)

    def forward(self, weights: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, and the hidden units' values."""
        lower, upper = self.layers(weights)
        hidden = np.tanh(lower[:, :-1] @ inputs + lower[:, -1:])
        return upper[:, :-1] @ hidden + upper[:, -1:], hidden

    def normal_equations(
        self, weights: np.ndarray, inputs: np.ndarray, hidden: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`JᵀJ` and `Jᵀe`, where `J` is the Jacobian of the outputs.

        An entry of `J` is a signal, which depends on the case, times a reach, which depends on the
        output. So `J` is never formed, and several outputs cost no more than one.
        """
        first = self.units * (self.inputs + 1)
        signals = np.empty((first + self.units + 1, inputs.shape[1]))
        lower = signals[:first].reshape(self.units, self.inputs + 1, -1)
        lower[:, -1] = 1 - hidden * hidden
        np.multiply(lower[:, -1:], inputs, out=lower[:, :-1])
        signals[first:-1], signals[-1] = hidden, 1
        reach = np.vstack(
            [self.layers(weights)[1].T[:-1].repeat(self.inputs + 1, axis=0), self._own_output]
        )
        products, pulls = signals @ signals.T, signals @ errors.T
        if self.outputs > 1:
            products, pulls = products[self._signal][:, self._signal], pulls[self._signal]
        return products * (reach @ reach.T), (pulls * reach).sum(1)

    @cached_property
    def _own_output(self) -> np.ndarray:
        return np.eye(self.outputs).repeat(self.units + 1, axis=0)

    @cached_property
    def _signal(self) -> np.ndarray:
        """Which signal each weight has. The outputs share theirs."""
        first = self.units * (self.inputs + 1)
        return np.append(np.arange(first), first + np.tile(np.arange(self.units + 1), self.outputs))


@dataclass(frozen=True)
class TrainedNetwork:
    network: Network
    weights: np.ndarray
    # How many weights the data determine: γ.
    effective: float


def train(
    inputs: np.ndarray,
    targets: np.ndarray,
    units: int,
    regularization: str,
    most_steps: int,
    rng: np.random.Generator,
) -> TrainedNetwork:
    """Minimise `β E_D + α E_W`. With early stopping alone, `α` is 0.

    Inputs and targets should be of about unit size.
    """
    network = Network(len(inputs), units, len(targets))
    weights = rng.normal(size=network.size)
    lower, upper = network.layers(weights)
    lower /= np.sqrt(network.inputs + 1)
    upper *= 0.3 / np.sqrt(units)
    cases = inputs.shape[1]
    watched = 0 if regularization == "bayes" else int(WATCHED_SHARE * cases)
    if watched:
        aside, rest = np.split(rng.permutation(cases), [watched])
        watched_inputs, watched_targets = inputs[:, aside], targets[:, aside]
        inputs, targets = inputs[:, rest], targets[:, rest]
    bayes = regularization != "early_stopping"
    descent = _Descent(network, inputs, targets, weights, alpha=0.1 * bayes)
    best, least, stale = descent.result(), np.inf, 0
    for step in range(most_steps):
        # The evidence is judged at a minimum, and the first steps are far from one.
        if not descent.step(reweigh=bayes and step >= 3):
            break
        if watched:
            outputs = network.forward(descent.weights, watched_inputs)[0]
            error = ((outputs - watched_targets) ** 2).sum()
            best, least, stale = (
                (descent.result(), error, 0) if error < least else (best, least, stale + 1)
            )
            if stale >= PATIENCE:
                break
    return best if watched else descent.result()


class _Descent:
    """The state of Levenberg-Marquardt. `E_D` and `E_W` are half sums of squares."""

    def __init__(
        self,
        network: Network,
        inputs: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        alpha: float,
    ) -> None:
        self.network, self.inputs, self.targets = network, inputs, targets
        self.alpha, self.beta, self.damping = alpha, 1.0, FIRST_DAMPING
        self.weights, self.effective = weights, float(network.size)
        self.errors, self.hidden = self._errors(weights)

    def result(self) -> TrainedNetwork:
        return TrainedNetwork(self.network, self.weights, self.effective)

    def step(self, reweigh: bool) -> bool:
        """Take one step. Returns whether another is worth taking."""
        curvature, slope = self.network.normal_equations(
            self.weights, self.inputs, self.hidden, self.errors
        )
        if reweigh:
            self._reweigh(curvature)
        cost = self._cost(self.weights, self.errors)
        slope = self.beta * slope + self.alpha * self.weights
        while self.damping < MOST_DAMPING:
            root = self._root(curvature, self.alpha + self.damping)
            if root is not None:
                weights = self.weights - lapack.dpotrs(root, slope, lower=True)[0]
                errors, hidden = self._errors(weights)
                if (gain := cost - self._cost(weights, errors)) > 0:
                    self.weights, self.errors, self.hidden = weights, errors, hidden
                    self.damping = max(self.damping / 3, 1e-8)
                    return gain > SETTLED * cost
            self.damping *= 5
        return False

    def _reweigh(self, curvature: np.ndarray) -> None:
        """MacKay's updates of α and β."""
        root = self._root(curvature, self.alpha)
        if root is None:
            return
        inverse = lapack.dtrtri(root, lower=True, overwrite_c=True)[0].ravel("K")
        self.effective = max(self.network.size - self.alpha * (inverse @ inverse), 1e-3)
        spare = max(self.targets.size - self.effective, 1.0)
        self.alpha = self.effective / (self.weights @ self.weights + 1e-10)
        self.beta = spare / (np.vdot(self.errors, self.errors) + 1e-10 * spare)

    def _root(self, curvature: np.ndarray, ridge: float) -> np.ndarray | None:
        """The Cholesky factor of `β JᵀJ + ridge I`, unless rounding has made that indefinite."""
        matrix = self.beta * curvature
        matrix.flat[:: len(matrix) + 1] += ridge
        root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        return None if failed else root

    def _errors(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs, hidden = self.network.forward(weights, self.inputs)
        return outputs - self.targets, hidden

    def _cost(self, weights: np.ndarray, errors: np.ndarray) -> float:
        return float(self.beta * np.vdot(errors, errors) + self.alpha * (weights @ weights)) / 2
