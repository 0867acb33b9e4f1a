"""The `onmtlite` command, and the one place where errors become messages and exit codes."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence

from onmtlite import __version__
from onmtlite.api.arguments import COMMANDS, CommonOptions
from onmtlite.cli import nlu
from onmtlite.cli.command import Command
from onmtlite.cli.logs import LogOptions, Logs
from onmtlite.errors import Stopped, UserError, WorkerCrash, explain_os_error, suggestion
from onmtlite.options.flags import HELP_FLAGS

logger = logging.getLogger(__name__)

_DEMO = "Teach a small model to pronounce English words, in data/ and runs/. Flags go to train."
_SUMMARIES = COMMANDS | {"nlu": nlu.SUMMARY, "demo": _DEMO}


def main(argv: Sequence[str] | None = None) -> int:
    return _guarded(lambda logs: _dispatch(list(sys.argv[1:] if argv is None else argv), logs))


def run_tool(tool: Callable[[], None]) -> int:
    """Give a script in tools/ the commands' log lines and errors."""
    return _guarded(lambda _: tool())


def _guarded(action: Callable[[Logs], int | None]) -> int:
    with Logs() as logs:
        try:
            return action(logs) or 0
        except BrokenPipeError:
            # Or Python reports it again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except UserError as error:
            logger.critical("%s", error)
            return 1
        except OSError as error:
            logger.critical("%s", explain_os_error(error))
            return 1
        except Stopped as stop:
            logger.warning(
                "Stopped by %s. To go on, run the same command with -resume.",
                signal.Signals(stop.args[0]).name,
            )
            return 128 + stop.args[0]
        except WorkerCrash as crash:
            logger.critical("%s", crash)
            return 70
        except KeyboardInterrupt:
            logger.critical("Interrupted.")
            return 130
        except Exception:
            logger.critical("onmtlite failed unexpectedly.", exc_info=True)
            return 70


def _dispatch(argv: list[str], logs: Logs) -> int | None:
    if argv[:1] == ["nlu"]:
        return nlu.dispatch(argv[1:], logs)
    if argv[:1] == ["demo"] and not {*argv} & {*HELP_FLAGS}:
        from onmtlite.cli import demo  # it loads torch

        demo.run(argv[1:])
        return None
    if not argv or argv[0] in (*HELP_FLAGS, "demo"):
        commands = "\n".join(f"  {name:<16}{summary}" for name, summary in _SUMMARIES.items())
        print(f"usage: onmtlite COMMAND [options]\n\n{commands}\n\n`onmtlite COMMAND -h` lists the options.")
        return None
    if argv[0] in ("-version", "--version"):
        print(f"onmtlite {__version__}")
        return None
    if argv[0] not in COMMANDS:
        raise UserError(f"There is no command {argv[0]}.{suggestion(argv[0], _SUMMARIES)} Run onmtlite -h.")
    command = Command(argv[0], [word for word in argv[1:] if word not in HELP_FLAGS])
    if any(word in HELP_FLAGS for word in argv):
        print(command.help())
        return None
    config = command.resolve()
    logs.configure(config.read(LogOptions))
    if path := config.read(CommonOptions).save_config:
        command.save_config(path, config)
        logger.info("Wrote the options to %s; use them with -config.", path)
        return None
    command.run(config)
    return None
