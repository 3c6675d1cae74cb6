"""`motes train`."""

from pathlib import Path

import click

_POSITIVE = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("collected", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="runs/train",
    help="For the checkpoints and loss.jsonl. Run again to resume, or with more epochs.",
)
@click.option("--model", help="Where to load the sampled model from, if not by the server's name.")
@click.option("--epochs", type=_POSITIVE, default=3)
@click.option("--learning-rate", type=click.FloatRange(0, 1, min_open=True), default=2e-4)
@click.option(
    "--batch-size", type=_POSITIVE, default=8, help="Forward passes in a step, over all GPUs."
)
@click.option("--rank", type=_POSITIVE, default=8, help="The rank of the LoRA adapter.")
@click.option("--save-every", type=_POSITIVE, help="Steps between checkpoints. [an epoch]")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option(
    "--export",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the weighted samples to this JSON Lines file, and do not train.",
)
def train(
    collected: Path,
    out: Path,
    model: str | None,
    epochs: int,
    learning_rate: float,
    batch_size: int,
    rank: int,
    save_every: int | None,
    seed: int,
    export: Path | None,
) -> None:
    """Fine-tune a proposal on the weighted particles that `motes collect` left in COLLECTED."""
    from motes_eval.training.samples import read_collection

    collection = read_collection(collected)
    if export is not None:
        collection.export(export)
        click.echo(f"{collection.describe()} Wrote {export}")
        return

    from motes_eval.training.trainer import Recipe, train_proposal

    recipe = Recipe(
        model=model or collection.settings.model,
        samples_hash=collection.digest,
        learning_rate=learning_rate,
        batch_size=batch_size,
        rank=rank,
        seed=seed,
    )
    train_proposal(collection, recipe, out, epochs, save_every)
