"""easyfsl's transductive methods, given a pile beside their queries.

usage: transductive.py TASK.npz. It prints the mean accuracy of each method at its best setting.
"""

import json
import sys

import numpy as np
import torch
from easyfsl.methods import BDCSPN, PTMAP, TIM, LaplacianShot

METHODS: dict[str, tuple[type, list[dict[str, object]]]] = {
    "BD-CSPN": (BDCSPN, [{}]),
    "LaplacianShot": (LaplacianShot, [{"knn": k} for k in (3, 6)]),
    "PT-MAP": (PTMAP, [{}]),
    "TIM": (TIM, [{"fine_tuning_lr": rate} for rate in (1e-4, 1e-3, 1e-2)]),
}


def main(file: str) -> None:
    torch.set_num_threads(1)
    task = {name: torch.tensor(array) for name, array in np.load(file).items()}
    centred = torch.nn.functional.normalize(task["rows"] - task["rows"].mean(0), dim=1)

    def accuracy(kind: type, options: dict[str, object], index: int) -> float:
        support, owners, query, pile, target = (
            task[f"{index}/{name}"] for name in ("support", "owners", "query", "pile", "target")
        )
        # PT-MAP raises features to a power, and needs them positive.
        rows = centred - centred.min() * (kind is PTMAP)
        model = kind(**options, **({"power_factor": 1.0} if kind is PTMAP else {}))
        model.process_support_set(rows[support], owners)
        scores = model(rows[torch.cat([query, pile])])[: len(query)]
        return float((scores.argmax(1) == target).float().mean())

    episodes = range(int(task["episodes"]))
    best = {
        name: max(np.mean([accuracy(kind, each, index) for index in episodes]) for each in settings)
        for name, (kind, settings) in METHODS.items()
    }
    print(json.dumps(best))


if __name__ == "__main__":
    main(sys.argv[1])
