"""A job in a file of its own, so that its worker imports no other framework."""

from dataclasses import dataclass

from suite.contract.code_model import ModelSource
from suite.models.code.loading import find_function
from suite.workers.bootstrap import start
from suite.workers.jobs import Assignment


@dataclass(frozen=True)
class Import:
    work: Assignment
    source: ModelSource

    def run(self, emit):
        start(self.work.implementation, self.work.workload, "cpu", self.work.options)
        find_function(self.source)
