"""What a scalar's name says: which of several is meant, and whether high values are the good ones."""

import re
from collections.abc import Collection
from typing import Literal

_SPLITS = ("val", "test", None, "train")  # The one that says most of a model comes first.
_SAME = {
    **dict.fromkeys(("eval", "evaluation", "valid", "validation", "dev"), "val"),
    "training": "train",
    "accuracy": "acc",
    "perplexity": "ppl",
    "losses": "loss",
    "rewards": "reward",
}
_FILLERS = {"epoch", "metrics"}
_LOW = re.compile(r"\w*loss|err(or)?\d*|ppl|nll|r?mse|mae|[wc]er|fid|lpips|bp[bcd]|regret|\w*crossentropy")
_HIGH = re.compile(
    r"acc\d*|top\d+|f1|au(ro|pr)?c|m?ap\d*|m?iou|dice|precision|recall|bleu\d*|rouge\w*|psnr|ssim|r2|ndcg|mrr|exact|"
    r"pearson\w*|spearman\w*|matthews|correlation|score|rew|reward|returns?|success|win|pass|throughput|mfu"
)


def _words(name: str) -> list[str]:
    return [_SAME.get(word, word) for word in re.findall(r"[^\W_]+", name.casefold())]


def better(name: str) -> Literal["low", "high"] | None:
    """Which values are good, if the name tells. A `reward_loss` is a loss."""
    words = _words(name)
    if any(map(_LOW.fullmatch, words)):
        return "low"
    return "high" if any(map(_HIGH.fullmatch, words)) else None


def split_of(name: str) -> str | None:
    """Whether it was measured in training, in validation or in a test."""
    words = _words(name)
    return next((split for split in _SPLITS if split in words), None)


def could_mean(wanted: str, name: str) -> bool:
    """Whether each word that was typed is part of a word of the name."""
    spelled = f"{name.casefold()} {' '.join(_words(name))}"
    return wanted.casefold() in spelled or (bool(words := _words(wanted)) and all(word in spelled for word in words))


def meant_by(wanted: str, names: Collection[str]) -> list[str]:
    """The names that fit best. `loss` is `loss` itself, else `eval/loss`, else `train/loss`, else any other loss."""
    if wanted in names:
        return [wanted]
    words = set(_words(wanted))

    def distance(name: str) -> tuple[int, ...]:
        its = _words(name)
        if words == set(its):
            return 0, len(its)
        if words <= set(its) <= {*words, *_SPLITS, *_FILLERS}:
            return 1, _SPLITS.index(split_of(name)), len(its)
        return (2,)

    distances = {name: distance(name) for name in names if words and words <= set(_words(name))}
    least = min(distances.values(), default=None)
    return sorted(name for name in distances if distances[name] == least)
