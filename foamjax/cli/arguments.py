"""The commands' arguments and help."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from ..files.text import parse_integer, parse_number, split_list

FIGURES = (
    *(f"kymn-{name}" for name in ("1a", "1b", "1c", "2", "3")),
    *(f"kleyko-{name}" for name in ("1", "2b", "3ac", "3b", "4")),
    "ablation",
)
HARDWARE = {
    "detuning": "Detuning",
    "mismatch": "CouplingMismatch",
    "lag": "PhaseLag",
    "delay": "Delay",
    "readout": "PhaseReadout",
    "amplitude": "StuartLandau",
    "crossbar": "Crossbar",
    "phase-change": "Crossbar.phase_change",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        # A leading space keeps argparse from taking `-3,7` or `-1_000` for an option.
        options, rest = self.parse_known_args([re.sub(r"^(?=-\d)", " ", a) for a in arguments])
        trailing = [name for name in ("items", "codebooks", "figures") if hasattr(options, name)]
        if rest and (not trailing or any(word.startswith("-") for word in rest)):
            self.error(f"unrecognized arguments: {' '.join(rest)}")
        for name in trailing:
            setattr(options, name, [*getattr(options, name), *rest])
        return options


def _checked(parse: Any) -> Any:
    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text[0].isalpha():
        return text
    return parse_integer(text) if re.fullmatch(r"[+-]?[\d_]+", text) else float(parse_number(text))


def _setting(text: str) -> tuple[str, list[Any]]:
    name, equals, values = text.partition("=")
    if not equals:
        raise ValueError(f"write NAME=VALUES, such as step_size=0.5,1, not {text!r}")
    return name.strip().replace("-", "_"), [_value(part) for part in split_list(values)]


def _hardware(text: str) -> list[str]:
    names = [part.lower().replace("_", "-") for part in split_list(text)]
    if unknown := [name for name in names if name not in HARDWARE]:
        raise ValueError(f"there is no part {unknown[0]!r}. Use any of: {', '.join(HARDWARE)}")
    return names


def _primes(text: str) -> Any:
    if text.lower() == "all":
        return "all"
    if bounds := re.fullmatch(r"(.+?)(?::|\.\.|-)(.+)", text):
        return range(parse_integer(bounds[1]), parse_integer(bounds[2]) + 1)
    return [parse_integer(part) for part in split_list(text)]


_INTEGER = _checked(parse_integer)
_INTEGERS = _checked(lambda text: [parse_integer(part) for part in split_list(text)])
_VALUES = _checked(lambda text: [_value(part) for part in split_list(text)])


def make_parser() -> Parser:
    parser = Parser(
        prog="foamjax",
        description="Factorize high-dimensional vectors with oscillator and resonator networks.",
        epilog="example: foamjax demo",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str, example: str) -> Any:
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  foamjax {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(module=module)
        if name != "reproduce":
            sub.add_argument("--seed", type=_INTEGER, default=0, help="for all random draws")
            sub.add_argument("--json", action="store_true", help="print JSON")
        if name not in ("demo", "reproduce"):
            several = ", or several with commas" if name == "sweep" else ""
            sub.add_argument("--model", help=f"a preset's name or a saved model's file{several}")
            sub.add_argument("--max-steps", type=_INTEGER, metavar="N", help="the step budget")
            sub.add_argument(
                "--import",
                dest="imports",
                action="append",
                default=[],
                metavar="MODULE",
                help="a module that defines a saved model's own classes",
            )
        return sub.add_argument

    command("demo", "demo", "run FOAM beside the resonator network", "--seed 1")
    _add_answers(command)
    _add_sweep(command)
    add = command("reproduce", "experiments", "redraw the papers' figures", "kymn-2 --out figures")
    add("figures", nargs="*", metavar="FIGURE", help=f"of {', '.join(FIGURES)}; all by default")
    add("--out", default="figures", metavar="DIR", help="where the pictures go")
    add("--full", action="store_true", help="use the papers' sizes, which takes hours on a CPU")
    return parser


def _add_problem_files(add: Any) -> None:
    add("queries", help="an .npy file [..., D], or an .npz file with an array named queries")
    add(
        "codebooks",
        nargs="*",
        metavar="CODEBOOK",
        help=".npy files [m, D] or [R, m, D], .npz files, or labelled Codebooks from foamjax.save; "
        "by default the first file's others",
    )


def _add_answers(command: Any) -> None:
    add = command("factorize", "answers", "factorize vectors from files", "queries.npy x.npy y.npy")
    _add_problem_files(add)
    add("--top-k", type=_INTEGER, metavar="K", help="also list the K best answers to each query")

    add = command("decompose", "answers", "find the products in sums", "sums.npy x.npy y.npy")
    _add_problem_files(add)
    add("--objects", type=_INTEGER, metavar="K", help="how many each sum holds, if known")
    add("--weights", choices=("any", "positive", "equal"), default="any", help="if known")
    add("--one-per", metavar="CODEBOOK", help="one object has each of its words: a name or number")
    add("--max-objects", type=_INTEGER, metavar="K", help="report no more than this many")
    add("--min-weight", type=_checked(parse_number), default=0, metavar="W", help="or any fainter")

    add = command("factor", "answers", "find an integer's prime factors", "603329")
    add("n", type=_INTEGER, help="up to 10^12, or more with --primes")
    add("--primes", type=_checked(_primes), help="'all' up to n/2, LOW:HIGH or a list")
    add("--factors", type=_INTEGER, metavar="K", help="with --primes, how many, if known")
    add("--dim", type=_INTEGER, metavar="D", help="the dimension")

    add = command("subset-sum", "answers", "find items that sum to a target", "42 3 7 8 17 22 33")
    add("target", type=_INTEGER)
    add("items", nargs="*", metavar="ITEM", help="integers, apart or as 3,7,8")
    add("--file", help="a text or CSV file of items, in one row or one column")
    add("--nonempty", action="store_true", help="rule out the empty subset")
    add("--form", choices=("blocks", "paper"), default="blocks", help="a module per block or item")
    add("--dim", type=_INTEGER, metavar="D", help="the dimension")


def _add_sweep(command: Any) -> None:
    example = "--model foam,resonator --dim 256,512 --size 64,128 --trials 200 --out runs"
    add = command("sweep", "experiments", "measure models over a grid", example)
    add("--dim", type=_INTEGERS, required=True, metavar="D,…", help="dimensions")
    add("--size", type=_INTEGERS, required=True, metavar="M,…", help="codebook sizes")
    add("--factors", type=_INTEGERS, default=[2], metavar="R,…", help="numbers of factors")
    add(
        "--summands",
        type=_INTEGERS,
        metavar="K,…",
        help="measure decompose on sums of so many; --set then takes weights, sign and told",
    )
    add("--kind", type=_VALUES, help="phasor, bipolar, gaussian or numbers of states")
    add("--noise", type=_VALUES, help="RMS of the noise on each query")
    add(
        "--set",
        type=_checked(_setting),
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="a hyperparameter's values, such as step_size=0.5,1; may be repeated",
    )
    add(
        "--hardware",
        type=_checked(_hardware),
        default=[],
        metavar="PART,…",
        help=f"add to each model, and give numbers with --set: {', '.join(HARDWARE)}",
    )
    add("--until", type=_checked(parse_number), metavar="T", help="the simulated time of a trial")
    add("--check-every", type=_INTEGER, metavar="N", help="steps between verified readouts")
    add("--trials", type=_INTEGER, metavar="N", help="for each point; 200, or 50 for sums")
    add("--queries-per-codebook", type=_INTEGER, metavar="N", help="4, or that of --out")
    add(
        "--scoring",
        type=lambda text: text.lower().replace("-", "_"),
        choices=("last_state", "verified"),
        help="read out the last state (the default), or stop at a verified answer",
    )
    add("--precision", choices=("full", "bfloat16"), help="by default, the faster")
    add("--out", metavar="DIR", help="a folder to store, resume or extend the sweep in")
    add("--plot", metavar="FILE", help="save accuracy curves, as .png, .pdf or .svg")
    add("--plot-time", metavar="FILE", help="likewise, the time to solution against problem size")
    add("--distributed", action="store_true", help="share the work between processes")
    add("--coordinator", metavar="HOST:PORT", help="with --distributed, outside Slurm or MPI")
    add("--processes", type=_INTEGER, metavar="N", help="with --coordinator, how many in all")
    add("--process-id", type=_INTEGER, metavar="I", help="with --coordinator, which this is")
