"""Brings the weights in a model or a checkpoint up from earlier formats."""

import re

from dynfew.storage import Arrays

# In a model, in a checkpoint, and in its optimiser's moments.
_DECISION = re.compile(r"((?:trained/|optimizer/moments/)?(?:head/)?)(log_scale|threshold)(/\d)?")


def upgraded(weights: Arrays, fresh: Arrays) -> Arrays:
    """`fresh` are those of a new module, for whatever the stored one did not have.

    Format 1 had no attention on patches, and took no class as tight. Its scale and threshold were
    each a + b / n, which made logits depend on the count. Their values at n = 1 hold for all.
    """
    added = {name: value for name, value in fresh.items() if re.search("attention/|/tight$", name)}
    for name, weight in weights.items():
        if found := _DECISION.fullmatch(name):
            start, part, moment = found.groups("")
            for place in ("decision", "attention/decision"):
                added[f"{start}{place}/{part}{moment}"] = weight[0] if moment else weight.sum()
    return added | weights
