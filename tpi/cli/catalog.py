"""`tpi catalog`."""

from typing import Annotated, Any

import typer

from tpi.cli import terminal
from tpi.cli.options import Json
from tpi.errors import BadInput

app = typer.Typer()


@app.command()
def catalog(
    provider: Annotated[str | None, typer.Option(help="Only local or aws.")] = None, json: Json = False
) -> None:
    """List the instance types of each provider."""
    from tpi.cost import offers
    from tpi.spec.providers import ec2

    if provider not in (None, "local", "aws"):
        raise BadInput(f"--provider {provider}: expected local or aws. On `ssh`, any <count>x<model> is valid.")
    found = [offer for offer in offers.all_offers() if provider in (None, offer["provider"])]
    if json:
        terminal.show_json(found)
        return

    def row(offer: dict[str, Any]) -> list[object]:
        gpus = f"{offer['gpus']} x {offer['gpu_memory_gb']} GB{' (placeholder)' * (offer['provider'] == 'local')}"
        price = f"${offer['price_per_hour']:,.2f}/h" if offer["price_per_hour"] else "free"
        sizes = [gpus if offer["gpus"] else None, offer["cpus"], f"{offer['memory_gib']:,} GiB"]
        return [offer["provider"], offer["id"], offer["machine"], *sizes, offer["fabric"], price]

    terminal.show_table(("PROVIDER", "TYPE", "MACHINE", "GPUS", "CPUS", "MEMORY", "FABRIC", "PRICE"), map(row, found))
    if provider != "local":
        terminal.say(f"AWS prices are estimates: {ec2.PRICED}. Any other EC2 type works by its own name.")
