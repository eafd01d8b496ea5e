"""`cpsverify schema`."""

from importlib.resources import files

import click


@click.command()
def command() -> None:
    """Print the JSON Schema of the YAML model format.

    Save it as model.schema.json, and start a model with the line
    `# yaml-language-server: $schema=model.schema.json` to have an editor complete its keys.
    """
    click.echo(files("cpsverify.readers").joinpath("yaml_model", "schema.json").read_text("utf-8"), nl=False)
