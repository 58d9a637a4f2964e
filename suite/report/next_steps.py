"""The commands with which a reader goes on from a run's answer."""

from suite.report import answer, tuning
from suite.report.decision import AFTER_A_QUICK_LOOK
from suite.report.page import FOLDER, Command, Section
from suite.results import standing
from suite.results.schema import Results


def next_steps(results: Results) -> list[Section]:
    """The answer about a script has its own advice."""
    *_, last = results.answers().values()
    if results.script or not (results.complete and last.ranking()):
        return []
    if results.quick:
        return [Section("What to do next", notes=[AFTER_A_QUICK_LOOK.capitalize()], main=True)]
    steps = []
    winner, leader = standing.winner(last), last.ranking()[0]
    if leader.script and leader not in tuning.mistuned(results):
        why = "the fastest" if winner == leader.name else leader.name
        steps.append(f"python {FOLDER}/{leader.script}  # train as {why}")
    if not winner and (rounds := answer.rounds_worth_running(last, results.round_s)):
        steps.append(f"epochbench run --out {FOLDER} --resume --rounds {rounds}  # measure longer")
    elif _has_gap_to_explain(results):
        steps.append(f"epochbench explain {FOLDER}  # why one is slower")
    return [Section("What to do next", notes=[*map(Command, steps)], main=True)] if steps else []


def _has_gap_to_explain(results: Results) -> bool:
    workload = results.workload
    plain = not (workload.load_only or results.object_flags) and workload.replicas == [1]
    return plain and any(pair.verdict in ("faster", "slower") for pair in results.comparisons)
