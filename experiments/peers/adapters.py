"""PEFT's low-rank adapters on SigLIP 2, trained on all examples with a cosine head.

usage: adapters.py WEIGHTS TASK.json STEPS. A task is [examples, test photos], each by label. It
prints its accuracy, the seconds from its files to its trained weights, and those of a step.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from PIL import Image
from torchvision.transforms import v2

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# As in dynfew: bfloat16 wherever the device multiplies it in hardware.
BFLOAT16 = DEVICE == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
PREPARE = v2.Compose([v2.Resize((224, 224)), v2.PILToTensor()])
AUGMENT = v2.Compose([v2.RandomResizedCrop(224, (0.42, 1)), v2.ColorJitter(0.2, 0.25)])


def loaded(photos: dict[str, list[str]]) -> tuple[Any, Any]:
    images = [PREPARE(Image.open(x).convert("RGB")) for files in photos.values() for x in files]
    labels = [number for number, files in enumerate(photos.values()) for _ in files]
    return torch.stack(images).to(DEVICE), torch.tensor(labels, device=DEVICE)


def trial(weights: str, examples: Any, test: Any, steps: int) -> dict[str, float]:
    start = time.perf_counter()
    layers = r".*encoder.*\.(q_proj|v_proj|out_proj|fc1|fc2)"
    tower = transformers.SiglipVisionModel.from_pretrained(weights)
    model = peft.get_peft_model(tower, peft.LoraConfig(r=8, target_modules=layers)).to(DEVICE)

    def vectors(images: Any) -> Any:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=BFLOAT16):
            found = model(pixel_values=images / 127.5 - 1).pooler_output
        return torch.nn.functional.normalize(found.float())

    images, labels = loaded(examples)
    with torch.no_grad():
        frozen = torch.cat([vectors(some) for some in images.split(48)])
    means = torch.stack([frozen[labels == number].mean(0) for number in range(len(examples))])
    classes = torch.nn.Parameter(torch.nn.functional.normalize(means))
    optimizer = torch.optim.AdamW([classes, *(x for x in model.parameters() if x.requires_grad)])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps)

    def logits(images: Any) -> Any:
        return 15 * vectors(images) @ torch.nn.functional.normalize(classes).T

    durations = []
    for _ in range(steps):
        begun = time.perf_counter()
        # As many images as a step of dynfew has.
        rows = torch.randperm(len(images))[: 36 // len(examples) * len(examples)]
        batch = torch.stack([AUGMENT(image) for image in images[rows]])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits(batch), labels[rows]).backward()
        optimizer.step()
        schedule.step()
        classes.cpu()  # Waits for a GPU.
        durations.append(time.perf_counter() - begun)
    seconds, (images, labels) = time.perf_counter() - start, loaded(test)
    with torch.no_grad():
        named = torch.cat([logits(some).argmax(1) for some in images.split(48)])
    accuracy = (named == labels).float().mean().item()
    return {"accuracy": accuracy, "seconds": seconds, "step_seconds": statistics.median(durations)}


if __name__ == "__main__":
    torch.manual_seed(0)
    examples, test = json.loads(Path(sys.argv[2]).read_text("utf-8"))
    print(json.dumps(trial(sys.argv[1], examples, test, int(sys.argv[3]))))
