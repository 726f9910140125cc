"""What an archive leaves out of homes and working folders. In doubt, a file is kept. docs/spending.md has the list."""

import os

from tpi.node.jobs import credentials, installed_files, patterns

CACHE, ENVIRONMENT, CREDENTIAL = "cache", "environment", "credential"

# micromamba and uv write these at any use, which must not make a home look as if it had someone's work.
_BOOKKEEPING = (".conda/environments.txt", ".local/share/uv/credentials/credentials.toml.lock")
_FOLDERS = {
    CACHE: "/.cache /.nv/ComputeCache /.triton/cache /.npm/_cacache /.conda/pkgs /miniconda3/pkgs /miniforge3/pkgs "
    "/anaconda3/pkgs __pycache__",
    ENVIRONMENT: "**/lib/python3*/site-packages node_modules /.vscode-server/bin /.vscode-server/cli "
    "/.local/share/uv/python",
    CREDENTIAL: credentials.FOLDERS,
}
_FOLDER_RULES = {kind: patterns.parse(lines.split()) for kind, lines in _FOLDERS.items()}
_BY_DEFAULT = credentials.Detector()
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"  # Of the Cache Directory Tagging Specification.


def kind_of(name: str, place: str, is_folder: bool, detector: credentials.Detector = _BY_DEFAULT) -> str | None:
    """Why an archive leaves this entry out, whatever its parents are, or None if it does not.

    `name` is from the top of the home or the working folder, and `place` is where it is.
    """
    if name in _BOOKKEEPING:
        return CACHE
    if not is_folder:
        return CREDENTIAL if detector.matches_file(name, place) else None
    for kind, rules in _FOLDER_RULES.items():
        if patterns.last_match(rules, name, True):
            return kind
    try:
        if installed_files.is_marked(place):
            # After `python -m venv .`, the folder is a project too.
            return ENVIRONMENT if all(map(installed_files.OF_AN_ENVIRONMENT.fullmatch, os.listdir(place))) else None
        return CACHE if _is_tagged(f"{place}/CACHEDIR.TAG") else None
    except OSError:  # What cannot be looked into is kept.
        return None


def _is_tagged(tag: str) -> bool:
    if not os.path.isfile(tag):
        return False
    with open(tag, "rb") as file:
        return file.read(len(_CACHE_TAG)) == _CACHE_TAG
