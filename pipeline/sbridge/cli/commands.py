"""One function for each command. Each imports only what it needs."""

import json
import shlex
from typing import Any

import sbridge
from sbridge.errors import InputError


def fit(source: str, target: str | None = None, dry_run: bool = False, **options: Any) -> None:
    from sbridge.verbs.prepare import make_job, prepare

    overrides, holdout = options.pop("set", ()), options.pop("holdout", None)
    job = make_job(source, target, options, overrides)
    if dry_run:
        from sbridge.verbs import estimate
        from sbridge.verbs.chains import leg_jobs, timeline_of, with_times

        timeline = timeline_of(job, opened := with_times(job, None, None), None, holdout)
        for leg in leg_jobs(job, timeline) if timeline else [job]:
            print("\n".join(estimate.dry_run(prepare(leg, opened))))
        return
    if job.run is None:
        raise InputError("Name a folder for the run with --run, such as --run runs/first.")
    _close(job.run, sbridge.fit(source, target, holdout=holdout, set=overrides, **options))


def resume(run: str, **options: Any) -> None:
    _close(run, sbridge.resume(run, **options))


def submit(job: str, address: str, **options: Any) -> int | None:
    submitted = sbridge.submit(job, address, **options)
    if submitted.exit_status is None:
        follow = f"ray job logs --follow --address {shlex.quote(address)} {submitted.id}"
        print(f"The job goes on. Next: {follow}")
    return submitted.exit_status


def _close(run: str, bridge: Any) -> None:
    from sbridge.verbs.status import describe

    print("\n".join(describe(sbridge.status(bridge), warnings=False)))  # the fit has logged those
    quoted, source = shlex.quote(run), bridge.problem.inputs.get("source")
    if source is None:
        print(f"Next: sbridge sample {quoted} -n 100 --out OUTPUT")
    else:
        print(f"Next: sbridge translate {quoted} INPUT --out OUTPUT")
    for command in ("evaluate {}", "report {}", "export {} --out MODEL"):
        print(f"      sbridge {command.format(quoted)}")


def status(run: str, as_json: bool = False) -> None:
    from sbridge.verbs.status import describe

    facts = sbridge.status(run)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(describe(facts)))


def translate(run: str, x: str, out: str, **options: Any) -> None:
    sbridge.load(run).translate(x, out, **options)
    print(f"Wrote {out}.")


def evaluate(run: str, as_json: bool = False, **options: Any) -> None:
    from sbridge.reporting.tables import as_text

    found = sbridge.evaluate(run, **options)
    print(json.dumps(found, indent=2) if as_json else as_text(found))
    if "fates" in options and not as_json:
        print(f"Wrote {options['fates']}.")


def report(run: str, **options: Any) -> None:
    print(f"Wrote {sbridge.report(run, **options)}.")


def export(run: str, out: str, **options: Any) -> None:
    sbridge.export(run, out, **options)
    print(f"Wrote {out}.")


def sample(run: str, n: int, out: str | None = None, **options: Any) -> None:
    bridge = sbridge.load(run)
    suffix = {"array": ".npy", "image": ""}.get(bridge.problem.schema.kind, ".csv")
    out = out or f"samples{suffix}"
    bridge.sample(n, out, **options)
    print(f"Wrote {out}.")


def bench(
    suites: list[str], out: str = "runs/bench", mlflow: str | None = None, **options: Any
) -> None:
    from pathlib import Path

    from sbridge.benchmarks.accuracy import Options
    from sbridge.benchmarks.suites import bench

    data, fit = options.pop("data", None), {"set": options.pop("set", ())}
    bench(suites, Options(data=data and Path(data), fit=fit, **options), Path(out), mlflow)
