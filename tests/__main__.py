"""`python -m tests ARGUMENTS` is the command `epochbench`, set up as the running test is."""

from suite.cli import main
from tests.running import as_in_the_running_test

with as_in_the_running_test():
    main()
