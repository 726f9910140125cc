"""`tpi catalog`."""

import typer

from tpi.cli import provider_flags, terminal
from tpi.cli.options import Json
from tpi.errors import BadInput

app = typer.Typer()


@app.command()
def catalog(provider: provider_flags.CatalogProvider = None, json: Json = False) -> None:
    """List the instance types of each provider."""
    from tpi import providers
    from tpi.cost import offers

    with_offers = [each for each in providers.every() if each.offers()]
    if provider not in (None, *(each.name for each in with_offers)):
        expected = " or ".join(each.name for each in with_offers)
        raise BadInput(f"--provider {provider}: expected {expected}. {provider_flags.WITHOUT_A_CATALOG}")
    found = [offer for offer in offers.all_offers() if provider in (None, offer["provider"])]
    if json:
        terminal.show_json(found)
        return

    def row(offer: offers.OfferInfo) -> list[object]:
        gpus = f"{offer['gpus']} x {offer['gpu_memory_gb']} GB"
        if providers.get(offer["provider"]).traits.on_this_machine:
            gpus += " (placeholder)"
        price = f"${offer['price_per_hour']:,.2f}/h" if offer["price_per_hour"] else "free"
        sizes = [gpus if offer["gpus"] else None, offer["cpus"], f"{offer['memory_gib']:,} GiB"]
        return [offer["provider"], offer["id"], offer["machine"], *sizes, offer["fabric"], price]

    terminal.show_table(("PROVIDER", "TYPE", "MACHINE", "GPUS", "CPUS", "MEMORY", "FABRIC", "PRICE"), map(row, found))
    for each in with_offers:
        if each.catalog_note and provider in (None, each.name):
            terminal.say(each.catalog_note)
