"""A model's accuracy on an image set, by ways and shots."""

import dataclasses

import numpy as np

from dynfew.base.progress import progress
from dynfew.errors import log, some
from dynfew.model.domain_photos import DomainPhotos, domain_of
from dynfew.model.model import Model
from dynfew.settings import EvaluateSettings
from dynfew.sources.folders import ImageSet
from dynfew.training.batcher import require_classes
from dynfew.training.evaluation import episodes
from dynfew.training.examples import load_features
from dynfew.training.pixels import digests


@dataclasses.dataclass(frozen=True)
class Result:
    """`shots` is a tuple where the classes of an episode had unequal counts."""

    ways: int
    shots: int | tuple[int, ...]
    episodes: int
    accuracy: float
    ci95: float


def evaluate(
    model: Model, classes: ImageSet, settings: EvaluateSettings, photos: DomainPhotos | None = None
) -> list[Result]:
    """N-way figures are a gallery's and 1-way figures the verifier's, but for a paper's head."""
    needed = min(settings.shots) if settings.unequal else max(settings.shots)
    if model.photos:
        classes = _held_out(classes, model.photos, needed, max((2, *settings.ways)))
    counts = np.array([len(paths) for paths in classes.values()])
    all_ways = settings.ways or (int(np.clip((counts > needed).sum(), 2, 5)),)
    require_classes(counts, needed, max(all_ways))
    for verb, labels in (("trained", model.trained_on), ("validated", model.validated_on)):
        if seen := sorted(set(classes) & set(labels)):
            log.warning(
                f"the model was {verb} on {len(seen)} of these classes ({some(seen)}), "
                "so the figures flatter it"
            )
    head = model.paper_head()
    examples = load_features(classes, model.embedder(), patches=head is None)
    inputs, sampling = model.fit_inputs, (settings.queries, settings.episodes, settings.seed)
    exported = inputs.verifier, domain_of(model, inputs.verifier.similarity, photos)
    scorer = episodes.paper_scorer(head) if head else episodes.verifier_scorer(*exported)

    def result(ways: int, shots: int | tuple[int, ...]) -> Result:
        if isinstance(shots, int) and (head or ways == 1):
            accuracies = episodes.accuracies(scorer, examples, ways, shots, *sampling)
        else:
            choices = [shots] if isinstance(shots, int) else shots
            drawn = episodes.unequal_episodes(examples, ways, choices, *sampling)
            bar = progress(drawn, f"{ways}-way", settings.episodes)
            accuracies = np.array(
                [e.paper_accuracy(scorer) if head else e.accuracy(inputs) for e in bar]
            )
        return Result(ways, shots, settings.episodes, *mean_and_interval(accuracies))

    if settings.unequal:
        possible = tuple(count for count in settings.shots if count < counts.max())
        return [result(ways, possible) for ways in all_ways]
    return [result(ways, shots) for ways in all_ways for shots in settings.shots]


def _held_out(classes: ImageSet, trained: frozenset[str], shots: int, ways: int) -> ImageSet:
    """Without the `trained` photos. Where too few others are left, it measures the training set."""
    found = iter(digests(classes))
    fresh = {x: [file for file in own if next(found) not in trained] for x, own in classes.items()}
    if not (count := sum(map(len, classes.values())) - sum(map(len, fresh.values()))):
        return classes
    if sum(len(own) > shots for own in fresh.values()) < ways:
        log.warning(f"these figures are not held out: the model has seen {count} of the photos")
        return classes
    log.warning(f"left out {count} photo(s) that the model has seen in training")
    return {label: own for label, own in fresh.items() if own}


def mean_and_interval(values: np.typing.ArrayLike) -> tuple[float, float]:
    """The mean of independent values, and the half-width of its 95% interval."""
    array = np.asarray(values, float)
    return float(array.mean()), float(1.96 * array.std(ddof=1) / np.sqrt(len(array)))
