"""Every way in which a job calls the agent: to measure, to re-run suspects, and on another commit."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from agent_eval_action.comparison.verdict import RerunRequest
from agent_eval_action.git import git, git_bytes, worktree
from agent_eval_action.model.privacy import Privacy
from agent_eval_action.model.run_file import RUN_FILE, Journal, ScriptLine, read_header, read_run, write_run
from agent_eval_action.model.runs import Git, Run, Script, digest
from agent_eval_action.running.dependencies import dependency_files_at
from agent_eval_action.running.discovery import SUFFIXES
from agent_eval_action.running.launcher import AGENT, Launcher
from agent_eval_action.running.plans import Measure, Rerun
from agent_eval_action.running.recorder import JobState
from agent_eval_action.running.script_pass import ScriptPass
from agent_eval_action.text import count, log

BASE_JOURNAL = "base-in-progress.jsonl"


@dataclasses.dataclass
class Runner:
    """Adds trials to the candidate, whose run file must be in `folder`."""

    candidate: Run
    folder: Path
    launcher: Launcher
    state: JobState
    notes: list[str] = dataclasses.field(default_factory=list)  # on what could not be run

    @property
    def calls_endpoint(self) -> bool:
        """An agent behind a URL is the same agent from any commit."""
        agent = self.state.policy.agent
        return bool(AGENT in self.candidate.scripts and agent and agent.url)

    def measure(self, shards: Run | None = None) -> None:
        """Make the trials that the candidate lacks. With `shards`, theirs stand in for the agent."""
        with closing(Journal(self.candidate, self.folder / RUN_FILE)) as journal:
            self._measure(self.launcher, Measure(journal, self.state.policy, shards))

    def measure_commit(self, commit: str) -> Run | None:
        """Run a commit's own versions of the scripts. None where it has none of them."""
        path, checkout = self.folder / BASE_JOURNAL, Git(commit, git("rev-parse", f"{commit}^{{tree}}"))
        with self._at(commit) as base:
            own = [s for s in self.candidate.scripts if not Path(s).is_absolute()]
            if not (scripts := [script for script in own if base.path(script).exists()]):
                return None
            if path.exists() and read_header(path).git != checkout:
                path.unlink()  # from an attempt against another base
            if not path.exists():
                header = replace(
                    self.candidate,
                    id=uuid4().hex[:12],
                    created_at=datetime.now(UTC),
                    git=checkout,
                    code=code_digest(base, scripts, checkout),
                    dependency_files=dependency_files_at(commit),
                    metadata=self.state.secrets.scrub(base.job.metadata),
                    scripts={script: Script(script) for script in scripts},
                    experiments={},
                )
                write_run(header, path)
            with closing(Journal(read_run(path), path)) as journal:
                self._measure(base, Measure(journal, self.state.policy, suffix=f" (base {commit[:7]})"))
                return journal.run

    def rerun(self, requests: list[RerunRequest], stored: Run, commit: str | None = None) -> bool:
        """Make the re-runs of one side, whose run is `stored`. False if asking again would be in vain."""
        side, made, went_well = requests[0].side, self._reruns(), True
        with (
            self._at(commit) as launcher,
            closing(Journal(self.candidate, self.folder / RUN_FILE)) as journal,
        ):
            for script in dict.fromkeys(request.script for request in requests):
                if not launcher.path(script).exists():
                    continue
                own = {request.position: request for request in requests if request.script == script}
                cases = count(sum(len(request.cases) for request in own.values()), "case")
                log(f"Re-running {cases} on the {side} side.\n")
                ended = ScriptPass(script, Rerun(side, own, stored), launcher, journal, self.state).run()
                if cause := Privacy(self.candidate).script(ended).trouble:
                    self.notes.append(f"Re-runs on the {side} side ended early. {cause}")
                    went_well = False
        return went_well and self._reruns() > made

    def _reruns(self) -> int:
        return sum(
            len(case.all_trials) for one in self.candidate.experiments.values() for case in one.cases.values()
        )

    def _measure(self, launcher: Launcher, planner: Measure) -> None:
        """Run each script that has not yet run to its end."""
        for path, earlier in list(planner.journal.run.scripts.items()):
            if earlier.finished and not earlier.failure:
                continue
            script = ScriptPass(path, planner, launcher, planner.journal, self.state).run()
            script.duration_s += earlier.duration_s
            if script.failure and script.failure.name == "ModuleNotFoundError":
                script.warnings.append(
                    f"The script ran in `{launcher.python}`. Install the module there, or activate your "
                    "project's environment, or name its interpreter with --python."
                )
            script.warnings = list(dict.fromkeys(earlier.warnings + script.warnings))
            script.prompts = sorted({*earlier.prompts, *script.prompts})
            script.packages = earlier.packages or script.packages
            planner.journal.append(ScriptLine(script))

    @contextmanager
    def _at(self, commit: str | None) -> Iterator[Launcher]:
        """The launcher for a commit's own code, on our dataset and in our environment."""
        launcher = self.launcher
        if commit is None:
            yield launcher
            return
        with worktree(commit) as (checkout, copy):
            metadata = {k: commit if k == "langfuse.git_sha" else v for k, v in launcher.job.metadata.items()}
            job = replace(launcher.job, relocate=(str(checkout), str(copy)), metadata=metadata)
            yield dataclasses.replace(
                launcher, job=job, cwd=copy / launcher.cwd.resolve().relative_to(checkout)
            )


def code_digest(launcher: Launcher, scripts: list[str], checkout: Git | None) -> str:
    contents = [launcher.path(script).read_bytes() for script in scripts]
    if checkout is None:  # without git, a script's neighbours stand for the project
        folders = sorted({launcher.path(script).parent for script in scripts})
        neighbours = (path for folder in folders for path in sorted(folder.iterdir()))
        contents += [path.read_bytes() for path in neighbours if path.suffix in SUFFIXES and path.is_file()]
    elif checkout.tree is None:
        contents += [checkout.commit.encode(), git_bytes("diff", "--no-ext-diff", "HEAD") or b""]
    tree = checkout and checkout.tree
    return digest([tree, scripts, launcher.job.agent, [sha256(content).hexdigest() for content in contents]])
