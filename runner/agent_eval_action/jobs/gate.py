"""Everything that a run is judged against: its policy and baseline, and those of the base commit."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_eval_action.baselines.approved import is_approved, read_approved
from agent_eval_action.baselines.sources import comparable, described, from_references, names_approved
from agent_eval_action.comparison.compare import summarize
from agent_eval_action.errors import UserError
from agent_eval_action.git import fetch_commit, git_bytes
from agent_eval_action.jobs.options import Baseline, Request
from agent_eval_action.jobs.setup import wrong_folder
from agent_eval_action.model.policy import POLICY_FILE, Policy, parse_policy
from agent_eval_action.model.runs import Run
from agent_eval_action.model.summary import BaselineInfo, Summary


class Gate:
    def __init__(self, request: Request, policy: Policy) -> None:
        self.policy = policy
        self.baseline: Run | None = None
        self.info = BaselineInfo()
        self.notes = [note] if not request.config and (note := wrong_folder()) else []
        self._request = request
        self._base = request.base_commit and fetch_commit(request.base_commit)
        self.base_policy = self._read_base_policy()
        self._approved: list[Run] = []
        if policy.baseline and Path(policy.baseline).exists():
            read_approved(Path(policy.baseline))  # a damaged file must show before any agent call

    @property
    def policies(self) -> list[Policy]:
        return [self.policy, *filter(None, [self.base_policy])]

    def use(self, run: Run, found: Baseline) -> None:
        """Judge against `found` or, where there is none, against the policy's approved baseline."""
        own = self.policy.baseline
        has_own = own is not None and Path(own).exists() and found.info.state != "off"
        if own and has_own and not found.runs:
            found, has_own = from_references([own], self.policy, like=run), False
        self._approved = [read_approved(Path(own), run)] if own and has_own else []
        self._approved += self._approved_at_base(run)
        self.baseline = comparable(run, found.runs, self.policy) if found.runs else None
        self.info = described(found.info, self.baseline) if self.baseline else found.info

    def judge(self, run: Run, *, accepted: bool = False) -> Summary:
        return summarize(
            run,
            self.baseline,
            self.policy,
            info=self.info,
            base_policy=self.base_policy,
            approved=self._approved,
            accepted=accepted,
        )

    def conclude(self, run: Run, provisional: Summary | None = None) -> Summary:
        summary = provisional or self.judge(run)
        if summary.has_regression and self._request.accepted():
            summary = self.judge(run, accepted=True)
        summary.notes += self.notes
        return summary

    def _at_base(self, path: str | Path) -> bytes | None:
        relative = Path(os.path.relpath(path)).as_posix()
        return git_bytes("show", f"{self._base}:./{relative}") if self._base else None

    def _read_base_policy(self) -> Policy | None:
        if self._request.base_commit and not self._base:
            self.notes.append(
                "The base commit could not be fetched, so its policy was not applied. "
                "Check out with `fetch-depth: 2`."
            )
        # Pointing the workflow at a new file does not shake off the old policy.
        for path in (self._request.config or Path(POLICY_FILE), Path(POLICY_FILE)):
            if (content := self._at_base(path)) is not None:
                try:
                    return parse_policy(content, "The base commit's policy")
                except UserError as error:
                    self.notes.append(f"{error} It was not applied.")
                    break
        return None

    def _approved_at_base(self, run: Run) -> list[Run]:
        named = (
            [] if callable(self._request.baseline) else list(filter(names_approved, self._request.baseline))
        )
        if self.base_policy and self.base_policy.baseline:
            named.append(self.base_policy.baseline)
        approved = []
        for path in dict.fromkeys(named):
            if content := self._at_base(path):
                with TemporaryDirectory() as folder:
                    copy = Path(folder, Path(path).name)
                    copy.write_bytes(content)
                    approved += [read_approved(copy, run)] if is_approved(copy) else []
        return approved
