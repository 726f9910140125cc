"""What a job's `image` names."""

PRESETS = {
    "pytorch": "docker.io/pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime",
    "tensorflow": "docker.io/tensorflow/tensorflow:2.20.0-gpu",
    "cuda": "docker.io/nvidia/cuda:12.8.1-devel-ubuntu24.04",
}


def is_archive(image: str) -> bool:
    return image.endswith((".tar", ".tar.gz", ".tgz"))


def resolve(image: str, presets: dict[str, str]) -> str:
    """A cluster's presets go before tpi's."""
    return presets.get(image) or PRESETS.get(image) or image
