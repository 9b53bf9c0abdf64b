import click


@click.command(short_help="What does this log, which someone sent me, mean?")
@click.argument("log")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def explain(log: str, as_json: bool) -> None:
    """Reads LOG (a file, a bundle.zip, or - for standard input): the root error, its cause, the next step.

    \b
    Example:
      npudoctor explain katago.log
    """
    from npudoctor.cli.display import console, print_json
    from npudoctor.jobs import explain as job
    from npudoctor.report.explanation import show_explanation

    found, report = job.explain(log)
    if as_json:
        print_json(found)
    elif report:
        from npudoctor.report.terminal import show_report

        show_report(console(), report)
    else:
        show_explanation(console(), found)
