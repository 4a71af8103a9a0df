from dataclasses import dataclass
from typing import Annotated

import typer
from typer import Argument, Option

from fabriclens.cli.common.app import app, command
from fabriclens.cli.common.completion import complete_job
from fabriclens.cli.common.options import AsJson, From, Limit, RunOptions, To
from fabriclens.cli.common.output import note, print_json, print_table, when
from fabriclens.cli.common.source import Source, caller
from fabriclens.model import units
from fabriclens.model.errors import BadInputError

marks = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Mark findings right or wrong, and see how often they were right.",
)
app.add_typer(marks, name="marks")

MarkedJob = Annotated[
    str, Argument(help="An id, JOB.STEP, an array task such as 7_3, or a name.", autocompletion=complete_job)
]


@dataclass(frozen=True)
class MarkOptions:
    finding: Annotated[
        str | None, Option(metavar="N", help="Its number in `why`, or its cause. Default: the only one.")
    ] = None
    note: Annotated[str, Option(metavar="TEXT", help="How you know. Only operators see it.")] = ""
    baseline: Annotated[str | None, Option(metavar="JOB", help="As it was given to `why`.")] = None


@command(group=marks)
def right(
    job: MarkedJob, *, options: MarkOptions, run: RunOptions, source: Source, as_json: AsJson = False
) -> None:
    """Say that a finding, or a verdict that has none, was right."""
    _mark(job, options, run, source, as_json, right=True)


@command(group=marks)
def wrong(
    job: MarkedJob,
    true_cause: Annotated[
        str,
        Option(
            metavar="CAUSE",
            help="A cause such as link_errors; none if nothing was wrong; or other, or unknown.",
        ),
    ],
    true_device: Annotated[str | None, Option(metavar="NAME", help="The host or switch at fault.")] = None,
    true_port: Annotated[str | None, Option(metavar="NAME", help="Its port.")] = None,
    true_gpu: Annotated[str | None, Option(metavar="GPU", help="Its GPU.")] = None,
    *,
    options: MarkOptions,
    run: RunOptions,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Say that a finding, or a verdict that has none, was wrong, and what the true cause was."""
    if (true_port or true_gpu) and not true_device:
        raise BadInputError("--true-port and --true-gpu need --true-device")
    place = {"device": true_device, "port": true_port, "gpu": true_gpu} if true_device else None
    _mark(job, options, run, source, as_json, right=False, true_cause=true_cause, true_location=place)


def _mark(
    job: str, options: MarkOptions, run: RunOptions, source: Source, as_json: bool, **judgement: object
) -> None:
    from fabriclens.model.answers import mark_wording
    from fabriclens.model.answers.marks import MarkRequest

    number = int(options.finding) if options.finding and options.finding.isdecimal() else options.finding
    fields = vars(run) | vars(options) | judgement | {"finding": number, "user": caller()}
    request = source.query(MarkRequest, **fields)
    with source.connect() as backend:
        mark = backend.mark(job, request)
    if as_json:
        print_json(mark)
    else:
        print(units.printable(f"Mark {mark.id} of job {mark.job}: {mark_wording.on_its_own(mark)}"))


@command(group=marks)
def withdraw(
    mark_id: Annotated[str, Argument(metavar="MARK", help="An id from `marks list`.")],
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Take a mark back."""
    with source.connect() as backend:
        mark = backend.withdraw_mark(mark_id)
    if as_json:
        print_json(mark)
    else:
        print(units.printable(f"Mark {mark.id} of job {mark.job} is withdrawn."))


@command("list", group=marks)
def list_(
    job: Annotated[str | None, Option(help="Only the runs of this id.")] = None,
    start: From = None,
    end: To = None,
    limit: Limit = 100,
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Show the marks, the latest first."""
    from fabriclens.model.answers import mark_wording
    from fabriclens.model.answers.marks import MarksQuery

    query = source.query(MarksQuery, job=job, start=start, end=end, limit=limit)
    with source.connect() as backend:
        answer = backend.marks(query)
    if as_json:
        print_json(answer)
        return
    if not answer.marks:
        print("No mark is known.")
        return
    print_table(
        answer.marks,
        {
            "MARK": lambda it: it.id,
            "MADE (UTC)": lambda it: when(it.marked),
            "BY": lambda it: it.by,
            "JOB": lambda it: it.job,
            "WHAT WAS SAID": mark_wording.what_was_said,
            "MARKED": mark_wording.judgement,
            "NOTE": lambda it: it.note,
        },
    )
    if answer.total > len(answer.marks):
        note(f"{answer.total - len(answer.marks):,} more; raise --limit.")


@command(group=marks)
def summary(start: From = None, end: To = None, *, source: Source, as_json: AsJson = False) -> None:
    """Show how often the marked findings were right, by cause and by confidence."""
    from fabriclens.model.answers import mark_wording
    from fabriclens.model.questions.queries import WindowQuery

    query = source.query(WindowQuery, start=start, end=end)
    with source.connect() as backend:
        answer = backend.mark_summary(query)
    if as_json:
        print_json(answer)
    elif rows := mark_wording.summary_rows(answer):
        print_table(rows, {title.upper(): cell for title, cell in mark_wording.SUMMARY_COLUMNS.items()})
        note(mark_wording.SUMMARY_CAVEAT)
    else:
        print("No mark is known. `fabriclens marks right` and `fabriclens marks wrong` make them.")
