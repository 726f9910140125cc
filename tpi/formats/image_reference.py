"""What a job's `image` names."""

from typing import TypedDict

PRESETS = {
    "pytorch": "docker.io/pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime",
    "tensorflow": "docker.io/tensorflow/tensorflow:2.20.0-gpu",
    "cuda": "docker.io/nvidia/cuda:12.8.1-devel-ubuntu24.04",
}


class ImageNote(TypedDict):
    """`uploads/USER/images/HASH.json`, which names the image beside it. Each use renews its time."""

    image: str


def is_archive(image: str) -> bool:
    return image.endswith((".tar", ".tar.gz", ".tgz"))


def resolve(image: str, presets: dict[str, str]) -> str:
    """A cluster's presets go before tpi's."""
    return presets.get(image) or PRESETS.get(image) or image
