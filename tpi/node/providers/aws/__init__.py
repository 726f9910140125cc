"""What nodes do on EC2."""

VERBS = {
    "watch-spot": "spot_notice:watch",
    "metadata": "metadata:main",
    "controller-keys": "ec2:print_controller_keys",
}
