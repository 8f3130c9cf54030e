"""Spends agent calls where a first comparison cannot be trusted: on flipped cases and on the true base."""

from dataclasses import dataclass
from pathlib import Path

from agent_eval_action.baselines.approved import ID_PREFIX
from agent_eval_action.errors import UserError
from agent_eval_action.git import fetch_commit, git
from agent_eval_action.jobs.gate import Gate
from agent_eval_action.jobs.options import Baseline
from agent_eval_action.log import log
from agent_eval_action.model.run_file import Journal
from agent_eval_action.model.runs import Side
from agent_eval_action.model.summary import BaselineInfo, Summary
from agent_eval_action.reports.numbers import count
from agent_eval_action.running.launcher import AGENT, Launcher
from agent_eval_action.running.plans import Rerun, Wanted
from agent_eval_action.running.recorder import Bench
from agent_eval_action.running.runner import at_commit, measure_commit, rerun, trouble, wanted_reruns

BASE_JOURNAL = "base-in-progress.jsonl"
SAME_SERVER = (
    "A `git:` baseline starts no server, so both sides called the same `agent.url`. "
    "Compare with a stored run or an approved file."
)


@dataclass
class Settler:
    journal: Journal
    launcher: Launcher
    bench: Bench
    gate: Gate
    folder: Path
    base_commit: str | None

    def run_base(self, ref: str) -> Baseline:
        """A commit's own run, as a baseline."""
        if self._same_endpoint():
            self.gate.notes.append(SAME_SERVER)
        try:
            if not (commit := fetch_commit(ref)):
                raise UserError(f"git could not fetch `{ref}`.")
            base = measure_commit(
                commit, self.journal.run, self.folder / BASE_JOURNAL, self.launcher, self.bench
            )
        except UserError as error:
            return Baseline(BaselineInfo("unavailable", str(error)))
        if base is None:
            return Baseline(BaselineInfo("none", f"`{ref[:40]}` has none of these scripts"))
        for script in base.scripts.values():
            if cause := trouble(script):
                return Baseline(
                    BaselineInfo("unavailable", f"`{script.path}` failed on the base commit. {cause}")
                )
        source = "a fresh run of the base commit" if commit.startswith(ref) else f"a fresh run of `{ref}`"
        return Baseline(BaselineInfo("found", source, commit, exact=True, distance=0), [base])

    def settle(self) -> Summary:
        summary = self._confirm("candidate", self.gate.judge(self.journal.run))
        blamed = any(one.baseline_blocks for one in summary.experiments) or self._wanted("base", summary)
        if blamed and self.gate.info.exact is False and self.base_commit and not self._same_endpoint():
            true_base = self.run_base(self.base_commit)
            if true_base.runs:
                self.gate.use(self.journal.run, true_base)
                summary = self._confirm("candidate", self.gate.judge(self.journal.run))
            else:
                self.gate.notes.append(
                    "The baseline is not the base commit's own, so an earlier change may be the cause. "
                    f"The base could not be run: {true_base.info.source}"
                )
        return self._confirm("base", summary)

    def _wanted(self, side: Side, summary: Summary) -> dict[str, dict[int, Wanted]]:
        run, baseline, limits = self.journal.run, self.gate.baseline, self.bench.limits
        if baseline is None or not run.complete or limits.cancelled or limits.exhausted:
            return {}
        open_experiments = [
            one.name for one in summary.experiments if one.status == "passed" and one.suspects
        ]
        return wanted_reruns(run, open_experiments, baseline, self.gate.policies, side)

    def _confirm(self, side: Side, summary: Summary) -> Summary:
        if not (wanted := self._wanted(side, summary)):
            return summary
        if side == "candidate":
            self._rerun(wanted, side, self.launcher)
        elif commit := self._baseline_commit(set(wanted)):
            try:
                with at_commit(self.launcher, commit) as base:
                    self._rerun(wanted, side, base)
            except UserError as error:
                self.gate.notes.append(str(error))
        else:
            self.gate.notes.append(
                "Flipped cases stay inconclusive: the baseline has no commit of its own to re-run. "
                "Give their score `deterministic = true`"
                + ("." if self._same_endpoint() or self.base_commit else ", or use `--baseline git:REF`.")
            )
        return self.gate.judge(self.journal.run)

    def _rerun(self, wanted: dict[str, dict[int, Wanted]], side: Side, launcher: Launcher) -> None:
        stored = self.gate.baseline if side == "base" and self.gate.baseline else self.journal.run
        for script, experiments in wanted.items():
            cases = count(sum(len(one.counts) for one in experiments.values()), "flipped case")
            log(f"Re-running {cases} on the {side} side.\n")
            self.gate.notes += rerun(
                script, Rerun(side, experiments, stored), self.journal, launcher, self.bench
            )

    def _baseline_commit(self, scripts: set[str]) -> str | None:
        """The commit whose code made the baseline, where running it could tell us anything."""
        run, baseline = self.journal.run, self.gate.baseline
        # With uncommitted changes a run is not its commit's; an approved file names only a clean one.
        recorded = baseline and baseline.git
        clean = baseline and recorded and (recorded.tree or baseline.id.startswith(ID_PREFIX))
        ref = self.base_commit or (recorded.commit if recorded and clean else None)
        if not ref or self._same_endpoint() or not (commit := fetch_commit(ref)):
            return None
        # The same code would behave as the candidate does; what differed was outside the repository.
        same_code = run.git and run.git.tree == git("rev-parse", f"{commit}^{{tree}}")
        return None if same_code and scripts <= run.scripts.keys() else commit

    def _same_endpoint(self) -> bool:
        """An agent behind a URL is the same agent from any commit."""
        agent = self.bench.policy.agent
        return bool(AGENT in self.journal.run.scripts and agent and agent.url)
