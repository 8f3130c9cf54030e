"""Which re-runs are worth making to settle the suspects, within the budget."""

from collections.abc import Sequence

from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.comparison.readings import read
from agent_eval_action.comparison.suspects import Flip, find_flips
from agent_eval_action.policy import Policy
from agent_eval_action.record.file import trials_of
from agent_eval_action.record.model import Experiment, Side

MAX_FAILURES = 15  # with so many suspects that more are needed, the suite is too noisy to settle by case
SPARE_RERUNS = 2  # for re-runs that crash or lack the score
FRONT_RUNNERS = 3
SIDES: tuple[Side, Side] = ("candidate", "base")


class Confirmation:
    """Re-run the candidate first, then the base. Ask `needs` before each call, and record its trial."""

    def __init__(
        self, experiment: Experiment, baseline_experiment: Experiment, policies: Sequence[Policy]
    ) -> None:
        self._budget = max((policy.confirm_budget for policy in policies if policy.confirm), default=0)
        self._flips: dict[str, Flip] = {}
        if self._budget and any(policy.metrics or policy.experiments for policy in policies):
            pair = Pair(experiment, baseline_experiment)
            flips = find_flips(pair, [pair.rules(policy) for policy in policies])
            self._flips = {flip.case.id: flip for flip in flips if flip.failures <= MAX_FAILURES}
        # Calls are counted when they are allowed, because many are under way before one is recorded.
        self._allowed = {
            (side, key, number)
            for key, case in experiment.cases.items()
            for side in SIDES
            for number in range(len(trials_of(case, side)))
        }

    def wanted(self, side: Side) -> dict[str, int]:
        """The most re-runs that each suspect may need, those nearest to being settled first."""
        return {
            key: missing + SPARE_RERUNS
            for key, calls in self._open().items()
            if calls <= self._left() and (missing := self._missing(side, key))
        }

    def needs(self, side: Side, case_id: str) -> bool:
        """Whether to make this case's next re-run. One case's re-runs go one after another."""
        if case_id not in self._flips or not self._missing(side, case_id):
            return False
        call = (side, case_id, len(trials_of(self._flips[case_id].case, side)))
        if call not in self._allowed and not self._affordable(case_id):
            return False
        self._allowed.add(call)
        return True

    def _missing(self, side: Side, key: str) -> int:
        missing = self._to_see(key)
        return 0 if side == "base" and missing["candidate"] else missing[side]

    def _to_see(self, key: str) -> dict[Side, int]:
        flip = self._flips[key]
        reruns = flip.case.candidate_reruns + flip.case.base_reruns
        if sum(flip.metric not in read(trial) for trial in reruns) > SPARE_RERUNS:
            return dict.fromkeys(SIDES, 0)
        return flip.evidence().missing

    def _left(self) -> int:
        return self._budget - len(self._allowed)

    def _open(self) -> dict[str, int]:
        """The calls that each unsettled suspect still lacks, beyond any under way; fewest first."""
        calls = {}
        for key, flip in self._flips.items():
            if missing := sum(self._to_see(key).values()):
                under_way = sum(
                    (side, key, len(trials_of(flip.case, side))) in self._allowed for side in SIDES
                )
                calls[key] = missing - under_way
        return dict(sorted(calls.items(), key=lambda entry: entry[1]))

    def _affordable(self, key: str) -> bool:
        """Spread thin, a short budget would settle nothing. So the front-runners' calls are set aside."""
        left = self._left()
        if left > (FRONT_RUNNERS + 1) * (MAX_FAILURES + 4):
            return True
        calls = self._open()
        for other in list(calls)[:FRONT_RUNNERS]:
            if other == key:
                break
            if calls[other] <= left:
                left -= calls[other]
        return calls[key] <= left
