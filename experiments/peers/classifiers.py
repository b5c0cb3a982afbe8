"""easyfsl's and scikit-learn's classifiers, tuned on validation episodes and run on test ones.

usage: classifiers.py FOLDER. It reads FOLDER/task.npz, and writes FOLDER/METHOD.npz with each
episode's probabilities and scores. Every method may centre on the mean of the whole set.
"""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from easyfsl.methods import Finetune, PrototypicalNetworks, SimpleShot
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

# Support, its labels and queries to probabilities [Q, C] and a score [Q] of being known at all.
Answer = tuple[np.ndarray, np.ndarray]
Method = Callable[..., Answer]


def easyfsl(kind: Any) -> Method:
    def answer(
        support: np.ndarray, labels: np.ndarray, query: np.ndarray, **options: Any
    ) -> Answer:
        model = kind(**options)
        model.process_support_set(torch.tensor(support), torch.tensor(labels))
        scores = model(torch.tensor(query)).detach()
        return scores.softmax(1).numpy(), scores.max(1).values.numpy()

    return answer


def logistic(support: np.ndarray, labels: np.ndarray, query: np.ndarray, **options: Any) -> Answer:
    # The solution lies in the span of the examples, so this changes only the time taken.
    span = np.linalg.qr(support.T)[0]
    model = LogisticRegression(max_iter=300, **options).fit(support @ span, labels)
    probabilities = model.predict_proba(query @ span)
    return probabilities, probabilities.max(1)


def neighbours(
    support: np.ndarray, labels: np.ndarray, query: np.ndarray, **options: Any
) -> Answer:
    model = KNeighborsClassifier(weights="distance", **options).fit(support, labels)
    return model.predict_proba(query), -model.kneighbors(query, 1)[0][:, 0]


def grid(**choices: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


_UNIT = ["unit", "centred"]
_RATES = [1e-5, 1e-4, 1e-3, 1e-2]
_POWERS = [10.0**power for power in range(-3, 6)]
METHODS: dict[str, tuple[Method, list[dict[str, Any]]]] = {
    "PrototypicalNetworks": (easyfsl(PrototypicalNetworks), grid(features=["raw", *_UNIT])),
    "SimpleShot": (easyfsl(SimpleShot), grid(features=["raw", *_UNIT])),
    "Finetune": (
        easyfsl(Finetune),
        grid(features=_UNIT, fine_tuning_lr=_RATES, temperature=[1.0, 10.0, 30.0, 100.0]),
    ),
    "Logistic regression": (
        logistic,
        grid(features=_UNIT, C=_POWERS, class_weight=[None, "balanced"]),
    ),
    "Nearest neighbour": (neighbours, grid(features=_UNIT, n_neighbors=[1, 3, 5])),
}


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    task = dict(np.load(folder / "task.npz"))

    def answers(
        method: Method, split: str, features: str, **options: Any
    ) -> Iterator[tuple[Answer, np.ndarray]]:
        rows = task["rows"] - (task["rows"].mean(0) if features == "centred" else 0)
        if features != "raw":
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        for index in range(int(task[f"{split}/episodes"])):
            support, labels, query, target = (
                task[f"{split}/{index}/{part}"] for part in ("support", "owners", "query", "target")
            )
            yield method(rows[support], labels, rows[query], **options), target

    def accuracy(method: Method, options: dict[str, Any]) -> float:
        episodes = answers(method, "validation", **options)
        return float(np.mean([np.mean(p.argmax(1) == target) for (p, _), target in episodes]))

    chosen = {}
    for name, (method, settings) in METHODS.items():
        chosen[name] = settings[np.argmax([accuracy(method, each) for each in settings])]
        results = [answer for answer, _ in answers(method, "test", **chosen[name])]
        np.savez(folder / f"{name}.npz", *itertools.chain(*results))
    print(json.dumps(chosen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
