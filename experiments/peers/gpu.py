"""PyTorch on a GPU: ResNet-12's pretraining, and SigLIP 2's vectors of a folder.

usage: gpu.py CLASSES PHOTOS BATCH STEPS. It prints images a second. The weights are random, which
changes no timing. Each core but two runs a loader, and their start is not timed.
"""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
LOADING: dict[str, Any] = {"num_workers": max(1, (os.cpu_count() or 1) - 2), "pin_memory": ON_GPU}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()

        def normed(inputs: int, size: int = 3) -> list[Any]:
            conv = nn.Conv2d(inputs, outputs, size, padding="same", bias=False)
            return [conv, nn.BatchNorm2d(outputs)]

        layers = *normed(inputs), nn.ReLU(), *normed(outputs), nn.ReLU(), *normed(outputs)
        self.layers, self.shortcut = nn.Sequential(*layers), nn.Sequential(*normed(inputs, 1))

    def forward(self, x: Any) -> Any:
        return nn.functional.max_pool2d(self.layers(x) + self.shortcut(x), 2, ceil_mode=True).relu()


class Decoded(datasets.ImageFolder):
    """Decoded once and held in memory, as dynfew's are."""

    def __init__(self, folder: str, transform: Any) -> None:
        super().__init__(folder, transform)
        self.loader = {path: self.loader(path) for path, _ in self.samples}.get  # type: ignore[has-type]


def rate(work: Callable[[Any, Any], Any], batches: Iterable[Any], warm_up: int) -> float:
    count, start = 0, time.perf_counter()
    for number, (images, labels) in enumerate(batches, 1):
        pixels = images.to(DEVICE, non_blocking=True).to(memory_format=torch.channels_last)
        result = work(pixels / 127.5 - 1, labels.to(DEVICE, non_blocking=True))
        count += len(images)
        if number == warm_up:
            result.cpu()
            count, start = 0, time.perf_counter()
    result.cpu()
    return count / (time.perf_counter() - start)


def pretraining(images: Any, batch: int, steps: int, tuned: bool) -> float:
    blocks = itertools.starmap(Block, itertools.pairwise([3, 64, 128, 256, 512]))
    top = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, len(images.classes))
    model = nn.Sequential(*blocks, *top).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9, weight_decay=5e-4, nesterov=True)
    forward = torch.compile(model) if tuned and ON_GPU else model

    def step(pixels: Any, labels: Any) -> Any:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=tuned and ON_GPU):
            loss = nn.functional.cross_entropy(forward(pixels), labels, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    sampler = RandomSampler(images, num_samples=batch * steps)
    return rate(step, DataLoader(images, batch, sampler=sampler, **LOADING), max(1, steps // 5))


@torch.no_grad()
def vectors(folder: str, batch: int) -> float:
    dtype = torch.bfloat16 if ON_GPU else torch.float32
    model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).to(DEVICE, dtype)
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.PILToTensor()])
    batches = DataLoader(datasets.ImageFolder(folder, prepare), batch, **LOADING)
    warm_up = max(1, len(batches) // 5)
    return rate(lambda pixels, _: model.eval()(pixels.to(dtype)).pooler_output, batches, warm_up)


def main(classes: str, photos: str, batch: int, steps: int) -> None:
    torch.backends.cudnn.benchmark = True
    crop = transforms.RandomResizedCrop(84, (0.42, 1))
    light = transforms.ColorJitter(0.2, 0.25)
    images = Decoded(classes, transforms.Compose([crop, light, transforms.PILToTensor()]))
    found = {"predict": vectors(photos, batch)}
    for name, tuned in (("pretrain", False), ("pretrain_compiled", True)):
        found[name] = pretraining(images, batch, steps, tuned)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))  # type: ignore[arg-type]
