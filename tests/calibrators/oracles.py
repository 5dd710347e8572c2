"""The online baselines for one agent, in plain Python and NumPy, from the whole history."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit


def bin_of(c, bins):
    return max(k for k in range(bins) if c >= k / bins)


def sliding_histogram(c, past, window=200, bins=10):
    same = [o for earlier, o in past[-window:] if bin_of(earlier, bins) == bin_of(c, bins)]
    return np.mean(same) if same else c


def decayed_histogram(c, past, alpha=0.02, bins=10):
    p = None
    for earlier, o in past:
        if bin_of(earlier, bins) == bin_of(c, bins):
            p = o if p is None else (1 - alpha) * p + alpha * o
    return c if p is None else p


def windowed_replace(c, past, window=200):
    return np.mean([o for _, o in past[-window:]]) if past else c


def windowed_multiply(c, past, window=200):
    claimed, right = np.mean(past[-window:], axis=0) if past else (0, 0)
    return np.clip(c * right / claimed, 0, 1) if claimed else c


def online_platt(c, past, learning_rate=0.1, weight_decay=1e-4):
    a, b = 1, 0
    for earlier, o in past:
        error = expit(a * earlier + b) - o
        a -= learning_rate * (error * earlier + weight_decay * a)
        b -= learning_rate * (error + weight_decay * b)
    return expit(a * c + b)


def newton_weights(past, gamma=0.1, rho=100, clip=0.01):
    theta, matrix = np.array([1.0, 0.0]), rho * np.eye(2)
    for c, o in past:
        x = np.array([logit(np.clip(c, clip, 1 - clip)), 1])
        gradient = (expit(theta @ x) - o) * x
        matrix = matrix + np.outer(gradient, gradient)
        theta = theta - np.linalg.solve(matrix, gradient) / gamma
        if np.linalg.norm(theta) > 100:
            theta = project(theta, matrix)
    return theta


def project(theta, matrix):
    def point(shift):
        return np.linalg.solve(matrix + shift * np.eye(2), matrix @ theta)

    return point(brentq(lambda shift: np.linalg.norm(point(shift)) - 100, -1e-9, 1e9))


def online_newton_platt(c, past, clip=0.01, **settings):
    a, b = newton_weights(past, clip=clip, **settings)
    return expit(a * logit(np.clip(c, clip, 1 - clip)) + b)


def replay(rule, confidence, correct, **settings):
    calibrated = np.full(confidence.shape, np.nan)
    for agent in range(confidence.shape[1]):
        past = []
        for task, (c, o) in enumerate(zip(confidence[:, agent], correct[:, agent], strict=True)):
            if not np.isnan(c):
                calibrated[task, agent] = rule(c, past, **settings)
                past += [] if np.isnan(o) else [(c, o)]
    return calibrated
