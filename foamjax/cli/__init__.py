"""The `foamjax` command. Nothing here imports JAX until a command runs, so help is instant."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ..support.console import SPELL_OUT
from .arguments import make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0 on success, 1 if an answer was not found, and 2 on bad input."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELL_OUT)
    options = make_parser().parse(sys.argv[1:] if arguments is None else arguments)
    try:
        with ExitStack() as job:
            with _ended_at_once_by_ctrl_c():
                _set_up(options, job)
                command = importlib.import_module(f".{options.module}", __name__)
            return getattr(command, options.command.replace("-", "_"))(options)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, MemoryError) as error:
        print(f"foamjax: {' '.join(str(error).split()) or 'out of memory'}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        print("foamjax: the device ran out of memory. Use smaller sizes.", file=sys.stderr)
        return 2
    except (KeyboardInterrupt, SystemExit) as stop:
        stored = options.command == "sweep" and options.out
        print(f"foamjax: stopped{'; the same command resumes' if stored else ''}", file=sys.stderr)
        return 130 if isinstance(stop, KeyboardInterrupt) else stop.code  # type: ignore


@contextmanager
def _ended_at_once_by_ctrl_c() -> Iterator[None]:
    """While JAX loads, a KeyboardInterrupt can be lost or turn into an ImportError."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _set_up(options: argparse.Namespace, job: ExitStack) -> None:
    # XLA logs a false alarm about processor features for each program that it loads from the cache.
    # Keeping a cache for each host rules out the real thing.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":  # JAX's default, which children inherit
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import jax

    from ..support.cache import use_compilation_cache

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore
        with suppress(OSError):  # A home folder may be read-only.
            use_compilation_cache()
    if getattr(options, "distributed", False):
        from ..sweeps.slurm import own_gpus
        from ..sweeps.team import as_a_team

        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        place = options.coordinator, options.processes, options.process_id
        jax.distributed.initialize(*place, local_device_ids=own_gpus())
        jax.local_devices()  # Each process waits here for all the others, so none may fail first.
        job.enter_context(as_a_team())
    for module in getattr(options, "imports", ()):
        sys.path.insert(0, os.getcwd())
        try:
            importlib.import_module(module.removesuffix(".py"))
        except ImportError as error:
            raise ValueError(f"--import {module}: {error}") from None
