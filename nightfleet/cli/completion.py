"""`nightfleet completion`"""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell."""
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(
        completer(ctx.find_root().command, {}, "nightfleet", "_NIGHTFLEET_COMPLETE").source()
    )
