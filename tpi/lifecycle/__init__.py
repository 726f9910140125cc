"""Creating, editing, stopping and destroying stacks. These run Pulumi."""
