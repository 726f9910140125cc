"""The `aws` provider. pulumi-aws makes the resources; boto3 checks beforehand, and handles power and leftovers."""
