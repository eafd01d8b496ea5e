"""The `cpsverify` command: dispatches to a subcommand, and converts errors to messages and exit statuses."""

import gc
import os
import sys
from importlib import import_module

import click

from cpsverify import __version__
from cpsverify.model.errors import InputError

EXIT_BAD_INPUT = 2
EXIT_NO_ANSWER = 3
EXIT_INTERRUPTED = 130

# The packages that import no module for its side effects.
_LAZY_IMPORTERS = ("cpsverify", "lark", "platformdirs", "multiprocessing")

# Each subcommand is `command` in `cli/commands/NAME.py`, which is imported only on dispatch.
SECTIONS = {
    "Check a model": {
        "check": "Read and lint a model, and print its hash.",
        "bmc": "Search every run up to a number of jumps.",
        "prove": "Prove or refute, with no bound on length.",
        "path": "Check one path of modes.",
        "range": "The least and greatest reachable value.",
        "sweep": "Verdicts over a grid of parameters.",
        "synth": "The safe parameter values, as a formula.",
    },
    "Guard a plant": {
        "compile": "Prove the whole operating range in advance.",
        "monitor": "Decide requests from standard input.",
        "daemon": "Decide requests over MQTT.",
        "bridge": "Guard a plant whose sensors publish over MQTT.",
        "export": "Write the monitor as C.",
        "replay": "Decide a daemon's log again.",
        "run": "Run a simulated plant in closed loop.",
        "bench": "Latency against the cycle budget.",
    },
    "Explore a controller": {
        "simulate": "Run a controller on given inputs.",
        "states": "Count the reachable states.",
        "automaton": "The minimal Mealy machine.",
        "testgen": "Generate tests that cover a controller.",
        "ltl": "The Buchi automaton of an LTL formula.",
    },
    "In a browser": {
        "serve": "A workbench, a live view and an HTTP API.",
    },
    "Files": {
        "examples": "Copy out the bundled models and scenarios.",
        "convert": "Convert between YAML and SpaceEx.",
        "schema": "Print the JSON Schema of the model format.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"cpsverify.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(list(commands.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo("\n".join(filter(None, [str(error), error.format_excerpt()])), err=True)
        except click.ClickException, click.exceptions.Exit:
            raise
        except KeyboardInterrupt, click.Abort:
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            # The pipe is closed, as after `| head`: exit silently, with the status of SIGPIPE.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}; check the path" if error.filename else error
            click.echo(cause, err=True)
        except Exception as error:
            # An uncaught exception would exit with 1, which is the status of `unsafe`.
            click.echo(f"no answer: {'out of memory' if isinstance(error, MemoryError) else repr(error)}", err=True)
            if os.environ.get("CPSVERIFY_TRACEBACK"):
                sys.excepthook(type(error), error, error.__traceback__)
            ctx.exit(EXIT_NO_ANSWER)
        raise click.exceptions.Exit(EXIT_BAD_INPUT)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cpsverify", message="%(prog)s %(version)s")
def cli() -> None:
    """Verify hybrid automata (.yaml, .xml) and discrete controllers (.lus, .luce, .strl, .smv).

    Exit status: 0 safe, 1 unsafe, 2 bad input, 3 blocked, unknown or bounded.
    """


def main() -> None:
    # Models and proofs are large and hardly ever cyclic, so frequent collections only cost time.
    gc.set_threshold(100_000, 20, 100)
    # The matrices are small, so further BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[1:2] in (["bmc"], ["prove"], ["path"], ["range"]):
        # Imports are most of a small model's time. A service must not defer them to its first request.
        sys.set_lazy_imports_filter(lambda importer, _name, _fromlist: str(importer).startswith(_LAZY_IMPORTERS))
        sys.set_lazy_imports("all")
        # Both this process and the engines' need it, so it is imported before the fork.
        import_module("cpsverify.model.results")
    try:
        cli(prog_name="cpsverify")
    finally:
        # The interpreter's last collections would take a sixth of a small model's time.
        gc.freeze()
