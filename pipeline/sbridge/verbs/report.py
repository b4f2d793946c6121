"""One HTML page that shows what a run learned, how well, and at what cost."""

import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from sbridge.data.files import publishing, refuse_existing
from sbridge.data.selection import Selection
from sbridge.data.times import numbered
from sbridge.errors import InputError
from sbridge.evaluation import samples
from sbridge.evaluation.evaluate import evaluate
from sbridge.evaluation.layout import scenes
from sbridge.model.bridge import Bridge
from sbridge.model.leg import Request
from sbridge.model.loading import load
from sbridge.reporting import charts, pictures, tables
from sbridge.reporting.layout import on_layout
from sbridge.reporting.page import Section, render
from sbridge.settings import flatten
from sbridge.storage.run import Location, Run
from sbridge.tracking.mirror import log_file
from sbridge.verbs.status import status

log = logging.getLogger(__name__)
POINTS, PATHS, STOPS = 1500, 40, 33
NOISES = (0.5, 2.0, 4.0)


def report(
    model: Bridge | Location,
    source: Any = None,
    target: Any = None,
    *,
    out: Location | None = None,
    mlflow: str | None = None,
    basis: str | None = None,
    **options: Any,
) -> str:
    """Write a run's report to `out`, by default NAME-report.html, and return where it is.

    `basis` names a layout to draw the rows on: an embedding such as X_umap, or two columns.
    The page is also logged to the run's MLflow run. Other arguments are those of `evaluate`.
    """
    model = model if isinstance(model, Bridge) else load(model)
    if model.run is None:
        raise InputError("A report needs the run's records, which an export lacks. Give the run.")
    name = model.run.location.rstrip("/").rpartition("/")[2]
    out = os.fspath(out or f"{name}-report.html")
    refuse_existing(out)
    recipe, mixes = model.problem.recipe, model.problem.sampler.mixes
    noises = NOISES if mixes and recipe.sigma > 0 and recipe.train.reverse else ()
    drawn = [] if basis is None else [_layout(model, source, target, basis, options)]
    found = evaluate(model, source, target, **{"noises": noises, **options})
    page = _page(model, model.run, name, found, drawn)
    with publishing(out, folder=False) as path:
        path.write_text(page, "utf-8")
        if log_file(model.legs[0].run or model.run, mlflow, path):
            log.info("The report is also in MLflow.")
    return out


def _layout(
    model: Bridge, source: Any, target: Any, basis: str, options: dict[str, Any]
) -> Section:
    picking = Selection.model_fields.keys() - {"start", "end"}
    chosen = {name: x for name, x in options.items() if name in picking and x is not None}
    given = samples.Given(source, target, options.get("conditions", (None, None)), chosen)
    found = scenes(model, given, basis, options.get("labels"))
    text = (
        f"Predicted rows all start from {found[0].title}, and keep the colour that they had there. "
        "Each is drawn amid the real rows that are nearest to it in the model's features."
    )
    return Section(f"On {basis}", text, on_layout(found))


def _page(
    model: Bridge, run: Run, name: str, evaluation: dict[str, Any], drawn: list[Section]
) -> str:
    facts, problem = status(run.location), model.problem
    scores = [tables.score_table(each) for each in evaluation["comparisons"]]
    text = f"On {evaluation['scored']}. {tables.legend(evaluation)}"
    titles = [each and f" ({each})" for each in model.timeline.names()]
    shown: list[Section] = []
    learning: list[Section] = []
    for leg, title in zip(model.legs, titles, strict=True):
        shown += _pictures(leg, title)
        records = (leg.run or run).records()
        learning += [
            Section(
                f"Convergence{title}",
                "Each round is scored on a few held-out rows, and the "
                "last on more, in the data's units.",
                charts.convergence(records),
            ),
            Section(
                f"Where the time went{title}",
                "The trainer's time. It waits when the "
                "simulators have not yet made the pairs it needs.",
                seconds=charts.seconds(records),
            ),
        ]
    sections = [*drawn, shown[0], Section("Scores", text, tables=scores)]
    if facts["findings"]:
        sections.insert(0, Section("Verdict", " ".join(facts["findings"])))
    if facts["warnings"]:
        sections.insert(0, Section("Warnings", " ".join(facts["warnings"])))
    if found := evaluation["transitions"]:
        text = "Each translated row takes the labels of the real target rows nearest to it. "
        text += tables.conservation(found)
        sections.append(Section("Transitions", text, tables=[tables.transition_table(found)]))
    if found and found["by_sigma"]:
        text = (
            "Snapshots cannot show how random a fate is: sigma sets that. The same rows are run "
            "with less and more noise, which comes close to fitting with that --sigma. Few "
            "--draws add changes of their own."
        )
        sections.append(Section("Fates and sigma", text, tables=[tables.sigma_table(found)]))
    ends = [model.legs[0].problem.inputs.get("source"), model.legs[-1].problem.inputs["target"]]
    started = datetime.fromtimestamp(run.header["created"] / 1000, UTC)
    summary = {
        "method": facts["method"],
        "sigma": f"{model.sigma:.3g}",
        "state": facts["state"],
        **({"verdict": facts["verdict"]} if facts["verdict"] else {}),
        "rounds": f"{facts['rounds_done']} of {facts['rounds_total']}",
        "rows": " to ".join(f"{end['rows']:,}" for end in ends if end),
        "values a row": " × ".join(map(str, problem.schema.shape)),
        "started": f"{started:%Y-%m-%d %H:%M} UTC",
    }
    subtitle = " → ".join(end["name"] if end else "Gaussian noise" for end in ends)
    settings = {k: v for k, v in flatten(model.header["recipe"]).items() if v is not None}
    return render(name, subtitle, summary, [*sections, *shown[1:], *learning], settings)


def _pictures(bridge: Bridge, title: str) -> Iterator[Section]:
    """Held-out rows come first, and training rows fill the picture out."""
    header, problem, move = bridge.header, bridge.problem, bridge.leg.move
    images = pictures.is_images(header)
    n = samples.most_rows(problem, pictures.MOST_IMAGES if images else POINTS)
    rows = {end: each.filled(n) for end, each in samples.from_run(bridge, n, 0).items()}
    arrays = {end: each.values for end, each in rows.items()}
    arrays["forward"] = move(rows["source"], Request(noise=problem.noise))[0, 0]
    if problem.recipe.train.reverse and "source" in problem.inputs:
        arrays["backward"] = move(rows["target"], Request(True, noise=problem.noise))[0, 0]
    text = (
        "Each translation lies under its input."
        if images
        else (
            "The middle panel should look like the right one. Held-out and training rows are drawn."
        )
    )
    yield Section(f"Source, translated and target{title}", text, pictures.preview(arrays, header))
    if problem.sampler.has_path:
        request = Request(times=np.linspace(0, 1, STOPS).tolist(), noise=problem.noise)
        paths = move(rows["source"][: 5 if images else PATHS], request)[0]
        text = "One draw of the path of each of a few source rows."
        days = numbered(bridge.timeline.labels)
        clock = (bridge.timeline.by, days[0], days[-1]) if days else ("time", 0.0, 1.0)
        figure = pictures.trajectories(paths, arrays, header, clock)
        yield Section(f"Trajectories{title}", text, figure)
    if not images:
        text = "The outline should match the target."
        if problem.schema.width > charts.MOST_FEATURES:
            text += f" These are the {charts.MOST_FEATURES} features in which the ends differ most."
        yield Section(f"Features{title}", text, charts.features(arrays, problem.schema.columns))
