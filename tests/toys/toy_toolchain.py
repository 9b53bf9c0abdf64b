"""A whole toolchain. Its probe is a shell script, whose compiler cannot take Softplus unless it is careful."""

from npudoctor.core.remedies import SetOption
from npudoctor.core.target import NamedTarget, Target, Toolchain
from npudoctor.core.toolchain import Adviser
from npudoctor.supervisor.child import Command

PROBE = r"""
say() { echo "$1" >> "$NPUDOCTOR_EVENTS"; }
finish() { printf '\036'; say '{"done": true}'; }
finish
while read -r request; do
    model=${request#*\"model\": \"}
    say '{"stage": "compile"}'
    if grep -q Softplus "${model%%\"*}" && [ "$request" = "${request#*careful}" ]; then
        say '{"error": "the toy compiler is stuck on a smooth curve"}'
        exit 1
    fi
    finish
done
"""


class Toy(Toolchain, Adviser):
    runtime = "toy"
    title = "Toy"

    def named_targets(self):
        return [NamedTarget("toy-chip", "A chip that does not exist", Target(self, "NPU", platform="mark-1"))]

    def command(self, target, folders, stack_mb):
        return Command(["sh", "-c", PROBE], stack_mb=stack_mb)

    def remedies(self, target, failure, may_download):
        return [SetOption("mood", "bold"), SetOption("mood", "careful")]
