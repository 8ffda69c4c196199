"""The commands that answer a question."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import foamjax as fj

from ..files.archive import HEADER, read_arrays
from ..files.items import read_items
from ..files.text import parse_items
from ..solvers.models import check_model, get_preset


def is_file_name(text: str) -> bool:
    return Path(text).is_file() or "." in text or "/" in text


def _common(options: Namespace) -> dict[str, Any]:
    model = None
    if options.model is not None:
        name = options.model
        model = fj.load(name) if is_file_name(name) else get_preset(name)()
        check_model(model)
    return {"model": model, "key": options.seed, "max_steps": options.max_steps}


def _report(options: Namespace, answer: Any, *fields: str) -> int:
    print(json.dumps({name: getattr(answer, name) for name in fields}) if options.json else answer)
    return 0 if answer.solved else 1


def factor(options: Namespace) -> int:
    chosen = {"primes": options.primes, "factors": options.factors, "dim": options.dim}
    answer = fj.factor_integer(options.n, **chosen, **_common(options))
    return _report(options, answer, "n", "factors", "solved", "steps")


def subset_sum(options: Namespace) -> int:
    items = parse_items(options.items) + (read_items(options.file) if options.file else [])
    chosen = {"nonempty": options.nonempty, "form": options.form, "dim": options.dim}
    answer = fj.subset_sum(items, options.target, **chosen, **_common(options))
    return _report(options, answer, "target", "items", "positions", "solved", "steps")


def _is_query(name: str) -> bool:
    return name.lower() in ("query", "queries")


def _read_codebooks(path: str) -> dict[str, Any]:
    """A file's arrays, or the one `Codebook`, with its labels, that `save` wrote there."""
    arrays = read_arrays(path)
    if HEADER not in arrays or arrays[HEADER].ndim:
        return arrays
    if not isinstance(saved := fj.load(path), fj.Codebook):
        raise ValueError(f"{path} holds a saved {type(saved).__name__}, not a Codebook.")
    return {Path(path).stem: saved}


def _read_problem(query_file: str, codebook_files: list[str]) -> tuple[Any, dict[str, Any]]:
    arrays = read_arrays(query_file)
    names = [name for name in arrays if len(arrays) == 1 or _is_query(name)]
    if len(names) != 1:
        raise ValueError(f"{query_file} holds {list(arrays)}. Name one of them 'queries'.")
    queries = arrays.pop(names[0])
    opened = {path: _read_codebooks(path) for path in codebook_files}
    codebooks = {}
    for source in [opened[path] for path in codebook_files] or [arrays]:
        for name, array in source.items():
            if _is_query(name) and len(source) > 1:
                continue
            is_stack = isinstance(array, np.ndarray) and array.ndim == 3
            for book in array if is_stack else [array]:
                repeated = name in codebooks or is_stack
                codebooks[f"{name} {len(codebooks)}" if repeated else name] = book
    if not codebooks:
        raise ValueError("No codebooks were given. Name a file for each, after the queries' file.")
    return queries, codebooks


def factorize(options: Namespace) -> int:
    result = fj.factorize(
        *_read_problem(options.queries, options.codebooks), top_k=options.top_k, **_common(options)
    )
    if options.json:
        fields = ("indices", "solved", "status", "steps", "similarity", "margin", "method")
        fields += ("top_indices", "top_similarity") if options.top_k else ()
        columns = {name: getattr(result, name).tolist() for name in fields}
        columns["labels"] = result.labels.tolist()
        columns["t"] = np.where(np.isnan(t := np.asarray(result.t)), np.array(None), t).tolist()
        print(json.dumps({"model": result.model, "names": result.names, **columns}, default=str))
    else:
        print(f"{result.table()}\n{result.summary()}")
    return 0 if result.solved.all() else 1


def decompose(options: Namespace) -> int:
    queries, codebooks = _read_problem(options.queries, options.codebooks)
    known = {name: getattr(options, name) for name in ("objects", "weights", "max_objects")}
    if (place := options.one_per) is not None:
        name = place if place in codebooks else Path(place).stem
        known["one_per"] = int(name) if name.isdecimal() and name not in codebooks else name
    rows = queries.reshape(-1, queries.shape[-1]) if queries.ndim else queries
    least = float(options.min_weight)
    results = fj.decompose(rows, codebooks, **known, min_weight=least, **_common(options))
    if options.json:
        records = list(map(_as_record, results))
        print(json.dumps(records if queries.ndim > 1 else records[0], default=str))
    else:
        for number, result in enumerate(results):
            print(f"query {number}: {result.summary()}")
            print(f"{result.table()}\n" if len(result) else "")
    return 0 if all(result.solved for result in results) else 1


def _as_record(result: Any) -> dict[str, Any]:
    """JSON has no complex numbers, so those weights are pairs."""
    weights = result.weights
    weights = np.stack([weights.real, weights.imag], -1) if np.iscomplexobj(weights) else weights
    fields = {name: getattr(result, name) for name in ("names", "solved", "status", "residual")}
    objects = {"indices": result.indices, "labels": result.labels, "weights": weights}
    return fields | {name: each.tolist() for name, each in objects.items()}
