"""A bucket on an S3 server that tpi does not run."""

import os
import re

from tpi.deploys.mount_units import variable_part
from tpi.errors import BadInput, TpiError
from tpi.formats.buckets import BucketKeys
from tpi.formats.providers import Site
from tpi.providers.backings import Backing, as_bucket_keys
from tpi.providers.discovery import Label
from tpi.remote import s3
from tpi.spec.storage import StorageSpec


def labels(stack: str, spec: StorageSpec) -> list[Label]:
    """It has only its name to be found by."""
    return [Label("")] if Bucket(spec.as_planned(stack)).exists() else []


class Bucket(Backing):
    fixed_keys = ("s3", ("endpoint", "bucket"))

    @property
    def _variables(self) -> dict[str, str]:
        prefix = f"TPI_STORAGE_{variable_part(self.storage.id)}"
        return {name: f"{prefix}_{name.upper()}" for name in ("access_key_id", "secret_access_key")}

    def keys(self) -> BucketKeys | None:
        """Never the default AWS credentials: these keys are handed to a cluster's users."""
        if self.site["anonymous"]:
            return {}
        keys = {name: os.environ.get(variable, "").strip() for name, variable in self._variables.items()}
        if not all(keys.values()):
            key = s3.profile_keys(self.site["profile"]) if self.site.get("profile") else None
            return as_bucket_keys(key) if key else None
        for name, value in keys.items():
            if not re.fullmatch(r"[!-~]+", value):
                raise BadInput(f"{self._variables[name]} has a space or another character that no key has.")
        return {"access_key_id": keys["access_key_id"], "secret_access_key": keys["secret_access_key"]}

    def connection(self) -> s3.Connection:
        if (keys := self.keys()) is None:
            profile = f"AWS profile '{self.site['profile']}'" if self.site.get("profile") else "an AWS `s3.profile`"
            raise TpiError(
                f"Storage '{self.storage.id}' needs its keys: set {' and '.join(self._variables.values())}, "
                f"or set up {profile}."
            )
        return s3.Connection(self.bucket_settings(keys, self.site.get("endpoint")))

    def require_new_keys(self) -> None:
        if self.site["anonymous"]:
            super().require_new_keys()
        if not self.exists():  # Which tries the keys.
            raise TpiError(f"With these keys, the server has no bucket '{self.site['bucket']}'.")

    def new_site(self) -> Site:
        name, found = self.site["bucket"], self.exists()
        if self.site["existing"] and not found:
            raise TpiError(f"s3.bucket: the server has no bucket '{name}'.")
        if found and not self.site["existing"]:
            raise TpiError(f"s3.bucket: '{name}' exists. `existing: true` uses it, and then tpi never deletes it.")
        return {}

    def ensure(self) -> None:
        if not self.site["existing"] and not self.exists():
            self.connection().create()

    def exists(self) -> bool:
        return self.connection().exists()

    def delete(self) -> None:
        if not self.site["existing"] and self.exists():
            self.connection().delete()

    def sweep(self) -> None:
        if not self.site["existing"] and self.exists() and self.connection().is_empty():
            self.connection().delete()

    def attach(self, uuid: str, site: Site) -> None:
        if not self.exists():
            raise TpiError(f"storage: the bucket '{self.site['bucket']}' of '{self.storage.id}' no longer exists.")
