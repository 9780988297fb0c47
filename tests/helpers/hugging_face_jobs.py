"""The job that test_hugging_face.py runs on two ranks. Each writes what it saw to a folder."""

import gc
import json
import os
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from accelerate import Accelerator

import sdbs

ROWS = 22
read = []

GATHERED = {
    "rows": lambda: sdbs.range(101).shuffle().auto_shard().batch(8),
    "batches": lambda: sdbs.range(101).batch(8).auto_shard(),
}


def under_accelerate(folder):
    accelerator, found = Accelerator(cpu=True), {}
    for name, make in GATHERED.items():
        loader = accelerator.prepare(sdbs.torch.Loader(make()))
        found[name] = [row for b in loader for row in accelerator.gather_for_metrics(b).tolist()]

    def bound_to_its_rank():
        accelerator.free_memory()
        pipeline = sdbs.range(60).shuffle().auto_shard(remainder="drop").take(29).batch(4)
        return accelerator.prepare(sdbs.torch.Loader(pipeline))

    next(batches := iter(bound_to_its_rank()))
    accelerator.save_state(folder / "state")
    accelerator.wait_for_everyone()
    resumed = bound_to_its_rank()
    accelerator.load_state(folder / "state")
    return found | {"resumed": [b.tolist() for b in resumed], "rest": [b.tolist() for b in batches]}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, row, x, labels):
        if self.training:
            self.seen.append(list(zip(row.tolist(), x.tolist(), strict=True)))
        x = torch.nn.functional.dropout(x, 0.2, self.training)
        return {"loss": torch.nn.functional.mse_loss(self.weight * x, labels), "logits": row}


def example(row, rng):
    read.append(int(row))
    return {"unused": "a", "row": row, "x": np.float32(rng.random()), "label": float(row)}


def stream():
    return sdbs.from_generator(lambda: range(ROWS))


def own_half():
    return sdbs.range(ROWS).shard(int(os.environ.get("WORLD_SIZE", 1)), int(os.getenv("RANK", 0)))


# Each with the arguments that it needs.
TRAININGS = {
    "indexed": (lambda: sdbs.range(ROWS).shuffle().auto_shard().random_map(example).batch(2), {}),
    "stream": (
        lambda: stream().shuffle(buffer_size=8).auto_shard().random_map(example).batch(2),
        {"max_steps": 12},
    ),
    "by hand": (lambda: own_half().shuffle().random_map(example).batch(2), {}),
    "not sharded": (lambda: sdbs.range(ROWS).shuffle().random_map(example).batch(1), {}),
}

EVALUATIONS = {
    "indexed": lambda: sdbs.range(ROWS).auto_shard(remainder="drop").random_map(example).batch(5),
    "stream": lambda: stream().random_map(example).batch(5),
    "one batch": lambda: sdbs.range(ROWS).random_map(example).batch(99),
    "a sample": lambda: sdbs.range(ROWS).shard(1, 0).random_map(example).batch(5),
    "by hand": lambda: own_half().random_map(example).batch(5),
}


def trainer(folder, train=None, model=None, **arguments):
    defaults = {"save_strategy": "no", "num_train_epochs": 2, "learning_rate": 0.1}
    quiet = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "logging_strategy": "no"}
    options = transformers.TrainingArguments(folder, **defaults | quiet | arguments)
    return sdbs.transformers.Trainer(model or Model(), options, train_dataset=train)


def trained(folder, train, resume=None, **arguments):
    read.clear()
    (run := trainer(folder, train, **arguments)).train(resume and str(resume))
    return {"seen": run.model.seen, "weight": run.model.weight.item(), "read": len(read)}


def evaluated(folder, rows):
    output = trainer(folder).predict(rows)
    return {"rows": output.predictions.tolist(), "loss": output.metrics["test_loss"]}


def warns_of_turns(folder, rows):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer(folder).get_test_dataloader(rows)
    return any("in turns" in str(each.message) for each in caught)


def under_the_trainer(folder):
    found = {f"evaluated {name}": evaluated(folder, make()) for name, make in EVALUATIONS.items()}
    filtered = sdbs.range(ROWS).auto_shard().filter(bool).random_map(example).batch(5)
    found["in turns"] = [
        warns_of_turns(folder, rows) for rows in (EVALUATIONS["indexed"](), filtered)
    ]
    for name, (make, options) in TRAININGS.items():
        found[name] = trained(folder / name, make(), save_strategy="steps", save_steps=2, **options)
        torch.distributed.barrier()
        for step in 2, 6:
            resume = folder / name / f"checkpoint-{step}"
            found[f"{name} from {step}"] = trained(folder, make(), resume, **options)
    try:
        trained(folder, sdbs.range(3).random_map(example).batch(1).auto_shard(remainder="keep"))
    except sdbs.ShardError as error:
        found["unequal"] = str(error)
    return found


def run_rank(rank, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    found = {"accelerate": under_accelerate(folder), **under_the_trainer(folder)}
    (folder / f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()


if __name__ == "__main__":
    # The ranks are forked from here, since importing the libraries takes most of the time.
    assert sdbs.transformers.Trainer
    gc.freeze()  # each train() collects, which takes long among so many modules
    children = []
    for rank in range(2):
        if not (child := os.fork()):
            try:
                run_rank(rank, Path(sys.argv[1]))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        children.append(child)
    sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
