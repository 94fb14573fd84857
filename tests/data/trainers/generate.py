"""Write the logs in this folder with each project's own code, on invented rollouts. Nothing is trained.

The writers are no dependency of gapwatch. They need Python 3.12 and an environment of their own:

    pip install inspect_ai==0.3.299 verifiers==0.4.0 wandb==0.32.0 pyarrow litellm
    pip install renderers==0.1.12 tinker chz pillow termcolor cloudpickle torch  # its CPU build will do
    pip install --no-deps --ignore-requires-python openpipe-art==0.5.23 tinker-cookbook==0.8.1
    python generate.py inspect verifiers wandb art tinker
"""

import importlib.util
import os
import shutil
import sys
import tempfile
import types
from pathlib import Path

HERE = Path(__file__).resolve().parent
ASK = {"role": "user", "content": "Add 2 and 3."}
ARGUMENTS = '{"a": 2, "b": 3}'
RESULT = "The tool says five."


def without_its_trainer(package):
    """Let a package's modules be imported without the `__init__` that loads its training stack."""
    module = types.ModuleType(package)
    module.__path__ = importlib.util.find_spec(package).submodule_search_locations
    sys.modules[package] = module


def inspect(out):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.log import read_eval_log, write_eval_log
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import includes, match
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import ToolDef

    async def add(a: int, b: int):
        return RESULT

    def outputs(answer):
        for _ in range(2):
            for output in (
                ModelOutput.for_tool_call("toy", "add", {"a": 2, "b": 3}, content="Adding."),
                ModelOutput.from_content("toy", answer),
            ):
                output.usage = ModelUsage()
                yield output

    for answer in ("6", "5"):
        tool = ToolDef(add, description="Add.", parameters={"a": "One.", "b": "Another."})
        task = Task(
            [Sample(ASK["content"], target="5", id=4)],
            solver=[use_tools(tool), generate()],
            scorer=[match(), includes()],
            epochs=2,
            name="sums",
        )
        model = get_model("mockllm/toy", custom_outputs=outputs(answer))
        (log,) = eval(task, model, log_dir="logs", display="none", max_samples=1, ctl_server=False)
        assert log.status == "success", log.error
        shutil.copy(log.location, out)
    write_eval_log(read_eval_log(log.location), HERE / "inspect.json", format="json")


def verifiers(out):
    from verifiers.v1.episode import WireEpisode
    from verifiers.v1.utils.trace_store import write_episode

    task = {"type": "Sum", "data": {"idx": 4, "prompt": ASK["content"]}}
    call = {"id": "c", "name": "add", "arguments": ARGUMENTS}
    for answer in ("5", "6"):
        messages = [
            ASK,
            {"role": "assistant", "reasoning_content": "Small.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": RESULT},
            {"role": "assistant", "content": answer},
        ]
        trace = {
            "task": task,
            "agent": {"config": {}},
            "nodes": [
                {"parent": i - 1 if i else None, "message": message, "sampled": i % 2 == 1}
                for i, message in enumerate(messages)
            ],
            "rewards": {
                "right": {"score": answer == "5", "weight": 0.8},
                "tidy": {"score": 0.5},
                "late": None,
            },
            "metrics": {"turns": 2},
        }
        run = {"type": "train", "id": "r", "work": {"type": "train", "step": 10}}
        episode = {"env": {"id": "sums"}, "task": task, "group": {"id": "g"}, "run": run, "traces": [trace]}
        write_episode(out, WireEpisode.model_validate(episode))


def wandb(out):
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    import wandb

    with wandb.init(mode="offline") as run:
        names = ["step", *(f"{name}_{i}" for i in (1, 2) for name in ("input", "output", "score"))]
        rows = []
        for step in (10, 20):
            rows.append([step, ASK["content"], "5", 1.0, ASK["content"], "6", float("nan")])
            run.log({"val/generations": wandb.Table(columns=names, data=rows)})
    shutil.copytree(Path(run.dir, "media"), out / "files" / "media")


def art(out):
    without_its_trainer("art")
    without_its_trainer("art.utils")
    from art.trajectories import Trajectory, TrajectoryGroup
    from art.utils.trajectory_logging import write_trajectory_groups_parquet
    from openai.types.chat.chat_completion import Choice

    def choice(**message):
        return Choice(finish_reason="stop", index=0, message={"role": "assistant", **message})

    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": ARGUMENTS}}
    example = [{"role": "user", "content": "Add 1 and 1."}, {"role": "assistant", "content": "2"}]
    result = {"role": "tool", "tool_call_id": "c", "content": RESULT}
    pictured = {"role": "user", "content": [{"type": "text", "text": ASK["content"]}]}
    completion = {"id": "x", "created": 0, "model": "toy", "object": "chat.completion"}
    exchange = {
        "request": {"model": "toy", "messages": [ASK]},
        "response": completion | {"choices": [choice(content="7").model_dump()]},
        "start_time": "2026-01-01T00:00:00Z",
        "end_time": "2026-01-01T00:00:01Z",
    }
    plain = [*example, ASK, choice(tool_calls=[call]), result, choice(content="5")]
    group = [
        Trajectory(messages_and_choices=plain, reward=0.9, metrics={"right": 1}),
        Trajectory(messages_and_choices=[pictured, choice(content="6")], reward=0.1),
        Trajectory(exchanges={"chat_completions": [exchange]}, reward=0.2),
    ]
    (out / "train").mkdir()
    write_trajectory_groups_parquet([TrajectoryGroup(group), TrajectoryGroup([])], out / "train/0010.parquet")
    write_trajectory_groups_parquet([], out / "train/0011.parquet")


def tinker(out):
    without_its_trainer("tinker_cookbook.rl")
    from tinker import ModelInput
    from tinker_cookbook.completers import TokensWithLogprobs
    from tinker_cookbook.rl.rollout_logging import serialize_rollout_summaries
    from tinker_cookbook.rl.types import Trajectory, TrajectoryGroup, Transition
    from tinker_cookbook.stores.storage import LocalStorage
    from tinker_cookbook.stores.training_store import TrainingRunStore

    seen, said = ModelInput.from_ints([1, 2]), TokensWithLogprobs([3], [0.0])

    def trajectory(answer):
        first = {"tool_call_0": f"add({ARGUMENTS})", "tool_result_0": RESULT}
        right = float(answer == "5")
        last = Transition(seen, said, right, True, {"correct": right}, {"assistant_content": answer})
        return Trajectory([Transition(seen, said, 0.25, False, logs=first), last], seen)

    group = TrajectoryGroup([trajectory("5"), trajectory("6")], [0.5, 0.0], [{}, {}])
    records = serialize_rollout_summaries(
        split="train", iteration=10, trajectory_groups_P=[group], taglist_P=[["sums"]]
    )
    TrainingRunStore(LocalStorage(out)).write_rollouts(10, records)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        shutil.rmtree(HERE / name, ignore_errors=True)
        (HERE / name).mkdir()
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            globals()[name](HERE / name)
