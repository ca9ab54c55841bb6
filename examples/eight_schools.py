"""Sample a hierarchical model's posterior by Hamiltonian Monte Carlo, and check it by quadrature.

Eight schools measured how much coaching raises a test score (D. B. Rubin, "Estimation in parallel
randomized experiments", Journal of Educational Statistics 6, 1981; rounded as in Gelman et al.,
"Bayesian Data Analysis"). The model is

    mean ~ Normal(0, 5)      effect[j] ~ Normal(mean, spread)
    spread ~ HalfCauchy(5)   measured[j] ~ Normal(effect[j], error[j])

One call moves all chains: it draws momenta, follows whole trajectories, and accepts or rejects.
"""

import argparse
import math
import time

import numpy as np

import symgraph as sg

MEASURED = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
NAMES = ["mean", "spread", *(f"effect {school}" for school in "ABCDEFGH")]
PRIOR_SCALE = 5
CHAINS, LEAPS, WARM_UP = 64, 16, 300
WANTED_ACCEPTANCE = 0.9

Phase = tuple[sg.Variable, sg.Variable]


def parameters(position: sg.Variable) -> tuple[sg.Variable, sg.Variable, sg.Variable]:
    """The mean, spread and effects, from a row for each chain of unbounded numbers near 1 in size.

    Sampling the effects themselves would trap a chain wherever the spread is small.
    """
    mean, spread = PRIOR_SCALE * position[:, :1], PRIOR_SCALE * sg.exp(position[:, 1:2])
    return mean, spread, mean + spread * position[:, 2:]


def log_density(position: sg.Variable) -> sg.Variable:
    """Of each chain's position, up to a constant."""
    _, _, effects = parameters(position)
    normal_priors = -(position[:, 0] ** 2 + (position[:, 2:] ** 2).sum(axis=1)) / 2
    spread_prior = position[:, 1] - sg.nn.softplus(2 * position[:, 1])  # With exp's Jacobian
    return normal_priors + spread_prior - (((MEASURED - effects) / ERRORS) ** 2).sum(axis=1) / 2


def transition(
    position: sg.Variable, step_size: sg.Variable, rng: sg.random.Generator
) -> tuple[sg.Variable, sg.Variable]:
    """Each chain's next position, and whether it moved."""
    step = step_size * rng.uniform(0.5, 1.5, (CHAINS, 1), "float64")  # So that no path is a cycle

    def leap(phase: Phase, _: None) -> tuple[Phase, None]:
        position, momentum = phase
        halfway = position + step / 2 * momentum
        momentum = momentum + step * sg.grad(log_density(halfway).sum(), halfway)
        return (halfway + step / 2 * momentum, momentum), None

    def energy(position: sg.Variable, momentum: sg.Variable) -> sg.Variable:
        return (momentum**2).sum(axis=1) / 2 - log_density(position)

    start = position, rng.standard_normal(position.shape, "float64")
    end, _ = sg.scan(leap, start, length=LEAPS)
    # A trajectory that blows up gives NaN, which compares as false.
    accepted = sg.log(rng.random(CHAINS, "float64")) < energy(*start) - energy(*end)
    return sg.where(accepted[:, None], end[0], position), accepted


def compile_sampler(device: sg.Device, seed: int) -> sg.Function:
    """From a step size to each chain's next parameters, and the share of chains that moved."""
    position = sg.shared(np.zeros((CHAINS, len(NAMES))))
    step_size = sg.scalar("step_size", "float64")
    moved, accepted = transition(position, step_size, sg.random.Generator(seed))
    outputs = [sg.hstack(parameters(moved)), accepted.mean()]
    return sg.compile([step_size], outputs, updates={position: moved}, device=device)


def warm_up(sampler: sg.Function) -> float:
    """Lets the chains forget their start, and finds a step size."""
    step_size = 0.1
    for _ in range(WARM_UP):
        _, acceptance = sampler(step_size)
        step_size *= math.exp(0.2 * (float(acceptance) - WANTED_ACCEPTANCE))
    return step_size


def by_quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Posterior means and deviations. Given the mean and spread, the effects are normal."""
    grid = np.meshgrid(np.linspace(-25, 35, 200), np.geomspace(1e-4, 1e3, 200))
    mean, spread = (axis.reshape(-1, 1) for axis in grid)
    variances = spread**2 + ERRORS**2
    likelihood = np.exp(-((MEASURED - mean) ** 2) / variances / 2) / np.sqrt(variances)
    prior = np.exp(-((mean / PRIOR_SCALE) ** 2) / 2) / (1 + (spread / PRIOR_SCALE) ** 2)
    weights = (prior * spread)[:, 0] * likelihood.prod(
        axis=1
    )  # A cell's width grows with `spread`.

    trust = spread**2 / variances
    values = np.hstack([mean, spread, mean + trust * (MEASURED - mean)])
    squares = values**2 + np.pad(trust * ERRORS**2, [(0, 0), (2, 0)])
    means, mean_squares = (np.average(x, axis=0, weights=weights) for x in (values, squares))
    return means, np.sqrt(mean_squares - means**2)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or auto (default: $SYMGRAPH_DEVICE or cpu)"
    )
    parser.add_argument("--steps", type=int, default=5000, help="samples in each chain")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    started = time.perf_counter()
    try:
        device = sg.Device(args.device)
        sampler = compile_sampler(device, args.seed)
    except (RuntimeError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    compiled = time.perf_counter()
    print(f"compiled for {device} in {compiled - started:.1f} s")

    step_size = warm_up(sampler)
    results = [sampler(step_size) for _ in range(args.steps)]
    samples, acceptances = (np.stack(column) for column in zip(*results, strict=True))
    print(f"sampled {CHAINS} chains in {time.perf_counter() - compiled:.1f} s")
    print(f"step size {step_size:.2f}, {acceptances.mean():.0%} of trajectories accepted\n")

    print(f"{'':8}{'sampled':>18}{'by quadrature':>18}")
    columns = samples.mean(axis=(0, 1)), samples.std(axis=(0, 1)), *by_quadrature()
    for row in zip(NAMES, *columns, strict=True):
        print("{:8}{:10.2f} +- {:4.2f}{:10.2f} +- {:4.2f}".format(*row))


if __name__ == "__main__":
    main()
