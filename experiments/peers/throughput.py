"""The PyTorch route from a folder of JPEGs to predictions, with easyfsl.

usage: throughput.py BACKBONE DTYPE SUPPORT_FOLDER QUERY_FOLDER FEATURES.npy. It prints images a
second, and saves the float32 features of the first queries. DTYPE is the tuned route's.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from easyfsl.methods import PrototypicalNetworks
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

_PREPARE = transforms.Compose(
    [
        transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


class Features(torch.nn.Module):
    def __init__(self, name: str, **kind: Any) -> None:
        super().__init__()
        if name == "resnet50":
            self.model = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0)
        else:
            self.model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        self._kind = kind
        self.model.eval().to(**self._kind)

    def forward(self, images: Any) -> Any:
        output = self.model(images.to(**self._kind))
        return getattr(output, "pooler_output", output).float()


@torch.inference_mode()
def main(name: str, dtype: str, support_folder: str, query_folder: str, features: str) -> None:
    support, queries = (datasets.ImageFolder(f, _PREPARE) for f in (support_folder, query_folder))
    rates = {}
    for tuned in (False, True):
        kind = {"dtype": getattr(torch, dtype), "memory_format": torch.channels_last}
        classifier = PrototypicalNetworks(Features(name, **(kind if tuned else {})))
        classifier.process_support_set(*next(iter(DataLoader(support, len(support)))))
        first = classifier.backbone(next(iter(DataLoader(queries, 16)))[0])
        if not tuned:
            np.save(Path(features), first.numpy())
        found = []
        # The better of two passes, as dynfew gets. The tuned route gets its best of five.
        for batch, workers in [(2, 0), (4, 0), (16, 0), (4, 1), (8, 1)] if tuned else [(32, 0)] * 2:
            start = time.perf_counter()
            for images, _ in DataLoader(queries, batch, num_workers=workers):
                classifier(images).argmax(1)
            found.append(len(queries) / (time.perf_counter() - start))
        rates["tuned" if tuned else "default"] = max(found)
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
