"""The commands and their options. One that is not typed is left out, so defaults live once."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from typing import Any, NoReturn


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def build_parser() -> ArgumentParser:
    parser = Parser(prog="sbridge", description="Learn to translate one dataset into another.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, run: bool = True) -> ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=summary, argument_default=SUPPRESS, allow_abbrev=False
        )
        if run:
            sub.add_argument("run", metavar="RUN", help="the run's folder or s3:// URL")
        return sub

    fit = command("fit", "learn a bridge, or continue the same fit", run=False)
    fit.add_argument("source", metavar="SOURCE", help="a file or folder, gaussian, or a job file")
    fit.add_argument("target", metavar="TARGET", nargs="?", help="a file or folder")
    add_recipe(fit)
    fit.add_argument("--holdout", metavar="VALUE", help="a time of --by that a chain leaves out")
    fit.add_argument("--dry-run", action="store_true", help="print the plan and its cost, and stop")
    add_deployment(fit)
    add_selection(fit)
    add_design(fit)

    resume = command("resume", "continue a run from its last commit")
    resume.add_argument("--rounds", type=int, metavar="N", help="extend the run to N rounds")
    add_deployment(resume)

    submit = command("submit", "run a job file on a Ray cluster, or resume it there", run=False)
    submit.add_argument("job", metavar="JOB", help="a job file")
    submit.add_argument("--address", required=True, metavar="URL", help="of Ray's dashboard")
    submit.add_argument("--wait", action="store_true", help="follow the log to the job's end")
    add_recipe(submit)
    add_deployment(submit, ray=False)

    status = command("status", "show where a run stands")
    status.add_argument("--json", dest="as_json", action="store_true", help="print JSON")

    translate = command("translate", "carry new rows across a fitted bridge")
    translate.add_argument("x", metavar="INPUT", help="a file or folder")
    add_sampling(translate)
    translate.add_argument("--reverse", action="store_true", help="go from target to source")
    translate.add_argument(
        "--time",
        type=times,
        metavar="T",
        help="stop at T, from source (0) to target (1), or in a chain's own times; "
        "a list such as 0,0.5,1 gives each row's trajectory. --to is always in the data's units",
    )
    translate.add_argument("--draws", type=int, metavar="K", help="K results for each row")
    translate.add_argument(
        "--mean", action="store_true", help="the expected result: the mean of 100 or K draws"
    )
    translate.add_argument("--noise", type=float, metavar="X", help="use X times the fit's noise")
    translate.add_argument("--ray", metavar="WHERE", help="spread over Ray: local, auto or address")
    add_selection(translate)

    sample = command("sample", "generate rows from a bridge whose source was gaussian")
    sample.add_argument("-n", type=int, required=True, metavar="N", help="how many rows")
    add_sampling(sample, out_required=False)

    evaluate = command("evaluate", "score a model on unseen rows, beside baselines")
    add_evaluation(evaluate)
    evaluate.add_argument("--json", dest="as_json", action="store_true", help="print JSON")

    report = command("report", "write one HTML page of pictures and scores")
    add_evaluation(report)
    report.add_argument("--basis", metavar="NAME", help="a layout to draw on: X_umap, or x,y")
    report.add_argument("--out", metavar="FILE", help="a new file (default: NAME-report.html)")
    report.add_argument("--mlflow", metavar="URI", help="where to log the page, or off")

    export = command("export", "write a portable model, cached pairs, or a coupling of real rows")
    export.add_argument(
        "source", metavar="SOURCE", nargs="?", help="to couple (default: the fit's)"
    )
    export.add_argument("target", metavar="TARGET", nargs="?", help="the rows to couple them with")
    export.add_argument(
        "--out",
        required=True,
        help="a new folder; .parquet for pairs; .h5ad or .npz for a coupling",
    )
    export.add_argument("--format", help="safetensors (default), mlflow, parquet or coupling")
    export.add_argument("--generation", metavar="NAME", help="which pairs (default: newest)")
    add_bench(command("bench", "measure accuracy and speed: see docs/benchmarks.md", run=False))
    return parser


def times(text: str) -> float | list[float]:
    return [float(part) for part in text.split(",")] if "," in text else float(text)


def add_bench(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "suites", nargs="*", default=[], metavar="SUITE", help="default: gaussians mixture products"
    )
    add("--quick", action="store_true", help="a few short fits")
    add("--methods", nargs="+", metavar="NAME", help="default: bm2; torchcfm is the peer")
    add("--seeds", nargs="+", type=int, metavar="N", help="one instance and fit for each")
    add("--d", nargs="+", type=int, metavar="N", help="only these dimensions")
    add("--eps", nargs="+", type=float, metavar="E", help="only these values of sigma squared")
    add("--rows", type=int, metavar="N", help="samples of each end (default: 100,000)")
    add("--data", metavar="PATH", help="the real data of a suite that needs some")
    add("--out", metavar="FOLDER", help="for the results (default: runs/bench)")
    add("--mlflow", metavar="URI", help="as for fit")
    add("--set", action="append", metavar="KEY=VALUE", help="a setting for every fit")


def add_recipe(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--run", help="the folder or s3:// URL that holds the run")
    add("--method", help="bm2 (default), imf, or another from docs/methods.md")
    add("--sigma", type=float, metavar="S", help="the noise, in the data's units (default: chosen)")
    add("--seed", type=int, metavar="N", help="fixes every random draw (default: 0)")
    add("--rounds", type=int, metavar="N", help="how many rounds (default: chosen)")
    add("--unbalanced", action="store_true", help="learn how mass grows and dies on the way")
    add("--paired", action="store_true", help="row i goes with row i; images go by name")
    add("--latent", metavar="MODEL", help="bridge the latents of a pretrained autoencoder")
    add("--pairs", metavar="FILE", help="the row numbers of a few known pairs, for feedback")


def add_deployment(parser: ArgumentParser, *, ray: bool = True) -> None:
    add = parser.add_argument_group("deployment").add_argument
    if ray:
        add("--ray", metavar="WHERE", help="local, auto or an address (default: this process)")
    add("--simulators", type=int, metavar="N", help="simulator workers")
    add("--trainers", type=int, metavar="N", help="data-parallel trainers, on Ray")
    add("--mlflow", metavar="URI", help="or off (default: MLFLOW_TRACKING_URI, else ./mlflow.db)")
    add("--set", action="append", metavar="KEY=VALUE", help="any setting of docs/reference.md")


def add_sampling(parser: ArgumentParser, *, out_required: bool = True) -> None:
    add = parser.add_argument
    add("--out", required=out_required, metavar="OUTPUT", help="a new file or folder to write")
    add("--steps", type=int, metavar="N", help="sampler steps (default: chosen)")
    add("--ode", action="store_true", help="follow the probability flow, with no noise")
    add("--seed", type=int, metavar="N", help="fixes the noise (default: 0)")
    add("--condition", metavar="C", help="one for every row, as 2.5 or aspirin,10; or a .npy")


def add_evaluation(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", nargs="?", help="rows to score (default: the held-out ones)")
    add("target", metavar="TARGET", nargs="?", help="the real rows to score them against")
    add("--holdout", metavar="VALUE", help="score an unseen middle time of --by, or a file's rows")
    add("--time", type=float, metavar="T", help="when the rows of a --holdout file stand")
    add("--labels", metavar="NAME", help="a column of types, for a transition table")
    add("--fates", metavar="FILE", help="write each row's fates, as a table or .h5ad")
    add(
        "--draws", type=int, metavar="K", help="draws a row: for fates (16), or else for scores (1)"
    )
    add("--rows", type=int, metavar="N", help="the most rows a side (default: 5000; images: 500)")
    add("--features", metavar="MODEL", help="the vision model that judges images, or none")
    add("--seed", type=int, metavar="N", help="fixes the samples and the noise (default: 0)")
    add_selection(parser)
    add("--key", metavar="NAME", help="the column that matches pairs, if not the fit's")
    add("--weights", metavar="NAME", help="the column of weights, if not the fit's")


def add_design(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what goes with what").add_argument
    add("--order", metavar="VALUES", help="the times of --by in order, as pre,post or 0h=0,1d=24")
    add("--control", metavar="VALUE", help="the value of --by that every other is reached from")
    add("--descriptors", metavar="FILES", help="tables of vectors that describe labels")
    add("--key", metavar="NAME", help="the column that matches pairs")
    add("--weights", metavar="NAME", help="a column of weights; NAME:source for the source alone")


def add_selection(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("rows and columns")

    def add(flag: str, text: str, **more: Any) -> None:
        group.add_argument(flag, help=text, **more)

    add("--columns", "the features, such as a,b or PC*", metavar="NAMES")
    add("--ignore", "numeric columns that are not features", metavar="NAMES")
    add(
        "--rep",
        "of an .h5ad: a layer, raw, X_pca or X_pca:30; of an .npz: an array",
        metavar="NAME",
    )
    add("--by", "the column that says which end or time a row belongs to", metavar="NAME")
    add("--from", "the value of --by to start from", dest="start", metavar="VALUE")
    add("--to", "the value of --by to go to", dest="end", metavar="VALUE")
    add("--within", "condition on columns; NAME:label or NAME:number says which", metavar="NAMES")
    add("--drop-incomplete", "leave out rows with faulty or missing cells", action="store_true")
    add("--size", "resize images to N x N", type=int, metavar="N")
    add("--crop", "fit on random N x N parts of images", type=int, metavar="N")
    add("--delimiter", "a CSV file's separator, where it is ambiguous", metavar="C")
    add("--decimal", "its decimal mark", choices=[".", ","], metavar="C")
    add("--header", "whether it has a header", action=BooleanOptionalAction)
    add("--encoding", "its encoding, if not UTF-8", metavar="NAME")
