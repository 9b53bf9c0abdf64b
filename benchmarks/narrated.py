"""npudoctor's command line, with each finding printed as it is made, so that a benchmark can time it."""

from npudoctor.cli import main
from npudoctor.cli.display import Display

Display.interim = lambda self, text, is_awaited=False: self.finding(text)
main()
