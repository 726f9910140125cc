"""What a workspace adds to pulumi-aws's resources, so that they can be found again and imported."""

import re

import pulumi

from tpi.providers.discovery import being_adopted
from tpi.remote import aws_api
from tpi.workspace import backend

_LOOKED_FOR = ("Vpc", "FileSystem", "OpenZfsFileSystem", "Bucket")
# After an import, a name that Pulumi once made up would be made up again, and FSx does not tell its groups.
_KEPT = {
    **{kind: ["name"] for kind in ("SecurityGroup", "LaunchTemplate", "PlacementGroup", "Role", "InstanceProfile")},
    "OpenZfsFileSystem": ["securityGroupIds"],
}


def prepare(url: str) -> None:
    """Have what is being adopted imported. `url` is the stack's backend: one in S3 is tagged, for others to see."""
    found, place = being_adopted(), backend.display_url(url)
    is_on_aws = re.fullmatch(r"s3://[\w./-]{1,250}", place) and "endpoint=" not in url

    def transform(resource: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if not resource.type_.startswith("aws:"):
            return None
        kind = resource.type_.rpartition(":")[2]
        props = dict(resource.props)
        if is_on_aws and kind in _LOOKED_FOR:
            props["tags"] = pulumi.Output.all(props["tags"]).apply(lambda given: {**given[0], aws_api.STATE_TAG: place})
        its_id = found.imports.get(resource.type_, {}).get(resource.name) if found else None
        more = pulumi.ResourceOptions(import_=its_id, ignore_changes=_KEPT.get(kind))
        return pulumi.ResourceTransformationResult(props, pulumi.ResourceOptions.merge(resource.opts, more))

    pulumi.runtime.register_stack_transformation(transform)
